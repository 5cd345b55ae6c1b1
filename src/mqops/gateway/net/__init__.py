"""Sockets: clients' connections, TLS, WebSocket, HTTP, and the connection to NATS."""
