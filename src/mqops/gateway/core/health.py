"""Says what is wrong with an account's storage."""

import asyncio
import contextlib
import logging
from typing import Final

from mqops.gateway.core.tenant import Tenant
from mqops.gateway.net.nats.bucket import stream_label
from mqops.gateway.net.nats.jetstream import StreamInfo
from mqops.support.errors import MqopsError

log = logging.getLogger("mqops.gateway")

CHECK_EVERY: Final = 1.0
_SESSION_BYTES: Final = 1024  # a bucket with less room is full, whoever has been refused so far
_OVERHEAD: Final = 256  # a stored message's subject and framing


class StorageHealth:
    """Watches an account's streams and buckets for failed writes and lack of room."""

    def __init__(self, tenant: Tenant) -> None:
        self._tenant = tenant
        self._full: set[str] = set()

    def fault(self) -> str | None:
        found: set[str] = set()
        full = set(self._full)
        for jetstream in self._tenant.domains.values():
            faults = jetstream.faults
            found |= {f"{stream_label(stream)} {text}" for stream, text in faults.failing.items()}
            full.update(faults.refused_bytes)
        found |= {f"{stream_label(each)} is full; raise its limit, or free room" for each in full}
        return "; ".join(sorted(found)) or None

    async def run(self) -> None:
        """Measure, and log each change, until cancelled."""
        logged: str | None = None
        while True:
            with contextlib.suppress(MqopsError):  # writes will show what is wrong
                await self._measure()
            if (fault := self.fault()) != logged:
                about = {"account": self._tenant.name}
                if fault is None:
                    log.info("storage works again", extra=about)
                else:
                    log.warning("storage fault", extra=about | {"error": fault})
                logged = fault
            await asyncio.sleep(CHECK_EVERY)

    async def _measure(self) -> None:
        for jetstream in list(self._tenant.domains.values()):
            refused = jetstream.faults.refused_bytes
            for stream, size in list(refused.items()):
                if _has_room(await jetstream.stream_info(stream), size):
                    refused.pop(stream, None)
        bucket = self._tenant.sessions
        roomy = _has_room(await bucket.jetstream.stream_info(bucket.stream), _SESSION_BYTES)
        self._full = set() if roomy else {bucket.stream}


def _has_room(info: StreamInfo, size: int) -> bool:
    config, state = info.config, info.state
    too_many = 0 < config.max_msgs <= state.messages
    too_large = 0 < config.max_bytes < state.bytes + size + _OVERHEAD
    return config.discard != "new" or not (too_many or too_large)
