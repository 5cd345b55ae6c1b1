"""Sockets: clients' listeners, TLS, WebSocket, HTTP, and the connection to NATS."""
