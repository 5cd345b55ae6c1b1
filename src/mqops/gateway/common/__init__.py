"""Small pieces that every layer of the gateway uses."""
