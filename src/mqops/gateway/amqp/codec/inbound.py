"""The bytes that a peer has sent and a frame reader has not used yet."""


class ReceiveBuffer:
    """A buffer of received bytes.

    It joins chunks only when a whole frame is there, so that a slow sender costs linear time.
    """

    def __init__(self) -> None:
        self.data = b""
        self.at = 0
        self._chunks: list[bytes] = []
        self._queued = 0

    def feed(self, chunk: bytes) -> None:
        if self.at == len(self.data) and not self._chunks:
            self.data = chunk
            self.at = 0
        else:
            self._chunks.append(chunk)
            self._queued += len(chunk)

    def has(self, count: int) -> bool:
        """Whether `count` bytes have come. If so, they are in `data` from `at` on."""
        if len(self.data) - self.at >= count:
            return True
        if len(self.data) - self.at + self._queued < count:
            return False
        self._chunks.insert(0, self.data[self.at :])
        self.data = b"".join(self._chunks)
        self.at = 0
        self._chunks = []
        self._queued = 0
        return True

    def take(self, count: int) -> bytes | None:
        if not self.has(count):
            return None
        self.at += count
        return self.data[self.at - count : self.at]
