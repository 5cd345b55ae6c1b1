"""What a gateway counts, for `/metrics`. Plain attributes, because the data path adds to them."""


class Counters:
    """One protocol's figures. `connections` is a gauge; the others only grow."""

    def __init__(self) -> None:
        self.connections = 0
        self.connections_accepted = 0
        self.logins_refused = 0
        self.protocol_errors = 0
        self.bytes_received = 0
        self.bytes_sent = 0
        self.messages_received = 0
        self.messages_stored = 0
        self.messages_refused = 0
        self.messages_sent = 0
        self.messages_dropped = 0  # no room, too large for the client, expired, gone or unmappable
