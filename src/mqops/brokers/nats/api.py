"""JetStream's request API, over whichever configured server answers."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.nats import api_types
from mqops.brokers.nats.api_types import ApiReply, ConsumerInfo, StreamInfo
from mqops.brokers.nats.spec import server_urls
from mqops.brokers.nats.wire import NatsConnection, NatsRequest
from mqops.brokers.transport import first_to_answer
from mqops.support import errors
from mqops.support.nats_protocol import NatsMessage
from mqops.support.nats_types import ApiFault, StoredMessage
from mqops.support.subjects import is_publishable

_Shape = TypeVar("_Shape")
NAME_RULE = "1 to 255 characters, with no space, dot, slash, backslash, * or >"
_NAME = re.compile(r"[^\x00-\x20\x7f.*>/\\\ud800-\udfff]+")
# A server drops a client that has not answered its pings, as we do not while a person decides.
_LONGEST_SILENCE = 20.0
_NO_MESSAGE = 10037
_ERRORS: dict[int, type[errors.MqopsError]] = {
    10013: errors.AlreadyExistsError,
    10014: errors.NotFoundError,
    10058: errors.AlreadyExistsError,
    10059: errors.NotFoundError,
    10148: errors.AlreadyExistsError,
}


class _StreamNames(msgspec.Struct):
    streams: list[str] | None = None


class JetStreamApi:
    """A client of JetStream's API. It connects when first asked, and again after a failure."""

    def __init__(self, connection: ConnectionSettings) -> None:
        self.connection = connection
        self.urls = server_urls(connection)
        self.domain = connection.text("natsDomain")
        if connection.text("natsNkeyFile") and connection.text("natsCredsFile"):
            raise errors.UsageError(
                "a NATS login has an nkey or a credentials file, not both",
                suggestion="Give only one of --nkey and --creds.",
            )
        if self.domain and not is_name(self.domain):
            raise errors.UsageError(
                f"{self.domain!r} is not a JetStream domain", suggestion=f"Use {NAME_RULE}."
            )
        if (inbox := connection.text("natsInboxPrefix")) and not is_publishable(inbox):
            raise errors.UsageError(
                f"{inbox!r} is not an inbox prefix",
                suggestion="Give a subject without wildcards, such as _INBOX_oncall.",
            )
        for url in self.urls:
            if "://" in url and not url.lower().startswith(("nats://", "tls://")):
                raise errors.UsageError(
                    f"a NATS server cannot be reached by {url.partition('://')[0]}://",
                    suggestion="Give its client port, as nats://HOST:4222 or tls://HOST:4222.",
                )
        self._prefix = f"$JS.{self.domain}.API." if self.domain else "$JS.API."
        self._wire: NatsConnection | None = None
        self._last_used = 0.0

    @property
    def wire(self) -> NatsConnection:
        if time.monotonic() - self._last_used > _LONGEST_SILENCE:
            self.close()
        if self._wire is None or self._wire.closed:
            connect, timeout = partial(NatsConnection, self.connection), self.connection.timeout
            self._wire = first_to_answer(self.urls, connect, timeout, "no NATS server answers")
        self._last_used = time.monotonic()
        return self._wire

    def close(self) -> None:
        if self._wire:
            self._wire.close()

    def is_at_least(self, *version: int) -> bool:
        numbers = re.findall(r"\d+", self.wire.greeting.version)
        return tuple(map(int, numbers[:3])) >= version

    @property
    def is_remote(self) -> bool:
        """Whether another server's JetStream answers, as one does across a leaf node's link."""
        greeting = self.wire.greeting
        return not greeting.jetstream or self.domain not in ("", greeting.domain)

    def request(self, operation: str, body: object = None) -> NatsRequest:
        payload = b"" if body is None else msgspec.json.encode(body)
        return NatsRequest(self._prefix + operation, payload)

    def call(self, doing: str, operation: str, body: object = None) -> ApiReply:
        return self.ask(doing, operation, body, ApiReply)

    def ask(self, doing: str, operation: str, body: object, shape: type[_Shape]) -> _Shape:
        (reply,) = self.wire.exchange([self.request(operation, body)])
        if failure := self._decode(reply, ApiReply).error:
            raise refusal(doing, failure)
        return self._decode(reply, shape)

    def stream(self, name: str, options: object = None) -> StreamInfo:
        with suppress(errors.NotFoundError):
            if is_name(name):
                found = self.ask(f"describe {name}", f"STREAM.INFO.{name}", options, StreamInfo)
                return _require_leader(found)
        raise errors.NotFoundError(
            f"there is no stream called {name!r}", suggestion="List them with: mqgov topic list"
        )

    def consumer(self, stream: str, name: str) -> ConsumerInfo:
        with suppress(errors.NotFoundError):
            if is_name(name):
                operation = f"CONSUMER.INFO.{stream}.{name}"
                return self.ask(f"describe {name}", operation, None, ConsumerInfo)
        raise errors.NotFoundError(
            f"the stream {stream} has no consumer called {name!r}",
            suggestion="List them with: mqgov group list",
        )

    def streams(self) -> list[StreamInfo]:
        pages = self._pages("list the streams", "STREAM.LIST")
        return [_require_leader(stream) for page in pages for stream in page.streams or ()]

    def streams_on(self, pattern: str) -> list[str]:
        """The names of streams with a subject that overlaps it; of very many, only some."""
        found = self.ask("list the streams", "STREAM.NAMES", {"subject": pattern}, _StreamNames)
        return found.streams or []

    def consumers(self, stream: str) -> list[ConsumerInfo]:
        pages = self._pages(f"list the consumers of {stream}", f"CONSUMER.LIST.{stream}")
        return [consumer for page in pages for consumer in page.consumers or ()]

    def subject_counts(self, stream: str, pattern: str) -> Iterator[int]:
        return (count for _, count in self.subjects(stream, pattern))

    def subjects(self, stream: str, pattern: str) -> Iterator[tuple[str, int]]:
        """Each subject that matches `pattern`, and how many messages it holds."""
        seen = 0
        while True:
            page = self.stream(stream, {"subjects_filter": pattern, "offset": seen})
            yield from page.state.subjects.items()
            seen += len(page.state.subjects)
            if seen >= page.total or not page.state.subjects:
                return

    def first_from(self, stream: str, starts: Sequence[int], pattern: str) -> list[StoredMessage]:
        """For each start that has one, the first message at or after it that matches."""
        operation = f"STREAM.MSG.GET.{stream}"
        requests = [self.request(operation, {"seq": n, "next_by_subj": pattern}) for n in starts]
        found = []
        for reply in self.wire.exchange(requests):
            answer = self._decode(reply, ApiReply)
            if answer.message:
                found.append(answer.message)
            elif not answer.error or answer.error.err_code != _NO_MESSAGE:
                failure = answer.error or ApiFault(description="empty reply")
                raise refusal(f"read {stream}", failure)
        return found

    def _pages(self, doing: str, operation: str) -> Iterator[api_types.ListPage]:
        seen = 0
        while True:
            page = self.ask(doing, operation, {"offset": seen}, api_types.ListPage)
            if page.missing:
                raise errors.UnreachableError(
                    f"cannot {doing}: no server answers for {', '.join(page.missing[:10])}",
                    suggestion="Bring the servers that hold them back.",
                )
            yield page
            size = len(page.streams or page.consumers or ())
            seen += size
            if seen >= page.total or not size:
                return

    def _decode(self, reply: NatsMessage, shape: type[_Shape]) -> _Shape:
        if reply.status() == 503:
            where = f"the domain {self.domain}" if self.domain else "this account"
            raise errors.BackendError(
                f"NATS at {self.wire.address} has no JetStream that answers for {where}",
                suggestion="Start the server with JetStream, and check the user and --domain.",
            )
        try:
            return msgspec.json.decode(reply.payload, type=shape)
        except msgspec.DecodeError as error:
            raise errors.BackendError(
                "JetStream sent a reply that cannot be read",
                cause=str(error),
                suggestion="Check that nothing but the server answers on $JS.API subjects.",
            ) from None


def is_name(text: str) -> bool:
    """Whether it can name a stream or a consumer. No other name may reach a protocol line."""
    return bool(_NAME.fullmatch(text)) and len(text.encode()) <= 255


def refusal(doing: str, failure: ApiFault) -> errors.MqopsError:
    return _ERRORS.get(failure.err_code, errors.BackendError)(
        f"JetStream refused to {doing}",
        cause=f"{failure.description} (error {failure.err_code or failure.code})",
        suggestion="Compare it with the stream's settings: mqgov topic describe",
    )


def _require_leader(stream: StreamInfo) -> StreamInfo:
    """The stream, if it has a leader. Without one, a replica's numbers may be old."""
    if stream.config.get("num_replicas", 1) > 1 and not (stream.cluster and stream.cluster.leader):
        raise errors.UnreachableError(
            f"the stream {stream.name} has no leader",
            suggestion="Bring a majority of its servers back, then try again.",
        )
    return stream
