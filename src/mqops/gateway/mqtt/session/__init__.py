"""What is stored for MQTT: sessions, shared groups, wills and retained messages."""
