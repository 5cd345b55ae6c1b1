"""MQTT packets to bytes and back. No I/O."""
