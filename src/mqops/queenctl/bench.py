"""`bench`: push, then drain, and time both.

It reads as a group of its own, so on a queue that is in use it takes nobody's messages, and it
deletes only a queue that it made itself.
"""

import threading
import time
from array import array
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import msgspec

from mqops.brokers.queen import data_plane, groups, queues
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.data_plane import PopSource, PushItem
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Plan, Request
from mqops.governance.risk import Action
from mqops.operations.topics.create import TOPIC_CREATE
from mqops.operations.topics.delete import TOPIC_DELETE
from mqops.queenctl.planning import PlanDraft
from mqops.queenctl.queue_writes import ConfigureQueue, check_still_absent
from mqops.queenctl.server import server_of
from mqops.support.errors import BackendError
from mqops.support.text import plural

GROUP = "queenctl-bench"

_STALLED_AFTER = 30.0
_POP_WAIT = 0.2


class _Payload(msgspec.Struct):
    run: str = ""
    seq: int = 0
    sent: float = 0
    pad: str = ""


class BenchLoad(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    queue: str
    total: int
    batch: int
    partitions: int
    producers: int
    consumers: int
    payload_size: int
    skip_pop: bool


class CreateBenchQueue(Request, frozen=True, tag="queenctl bench"):
    """Creates a benchmark's queue and, with `delete`, deletes it as a second step."""

    load: BenchLoad
    delete: bool

    def subject(self) -> tuple[Action, str]:
        return TOPIC_CREATE, self.load.queue

    def steps(self, invocation: Invocation) -> list[Request]:
        name = self.load.queue
        return [ConfigureQueue(name, only_if_new=True), *[DeleteBenchQueue(name)] * self.delete]


class DeleteBenchQueue(Request, frozen=True, tag="queenctl bench delete"):
    """Deletes a queue that does not exist yet when this is planned."""

    name: str

    def subject(self) -> tuple[Action, str]:
        return TOPIC_DELETE, self.name

    def plan(self, invocation: Invocation) -> Plan:
        server, name = server_of(invocation), self.name
        check_still_absent(server.client, name)
        draft = PlanDraft(server, self, f'delete "{name}" after the run', [name])
        return draft.plan_call(lambda: queues.delete(server.client, name))


@dataclass
class Bench:
    client: QueenClient
    load: BenchLoad
    _run: str = field(default_factory=lambda: next(data_plane.transaction_ids()))
    _stop: threading.Event = field(default_factory=threading.Event)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _residency: "array[float]" = field(default_factory=lambda: array("d"))
    _last_pop: float = 0
    _made_id: str | None = None
    _sent: int = 0

    def claim_queue(self) -> None:
        """Notes that the queue was created for this run."""
        self._made_id = queues.describe(self.client, self.load.queue).id

    def reason_to_keep(self) -> str | None:
        """Why the queue is not this run's to delete."""
        if self._made_id is None:
            return "it was there before this run"
        queue = queues.describe(self.client, self.load.queue)
        if queue.id != self._made_id:
            return "somebody deleted it and made it again during this run"
        if (others := queue.totals.total - self._sent) > 0:
            return f"somebody else pushed {plural(others, 'message')} to it"
        return None

    def subscribe(self) -> None:
        groups.subscribe(self.client, GROUP, self.load.queue, None)

    def push(self) -> float:
        """Pushes all messages, and returns the seconds that it took."""
        started = time.perf_counter()
        self._in_parallel(self._produce, self.load.producers)
        return time.perf_counter() - started

    def pop(self) -> float:
        """Pops all messages, and returns the seconds until the last one came."""
        started = self._last_pop = time.perf_counter()
        self._in_parallel(self._consume, self.load.consumers)
        return self._last_pop - started

    def residency(self, *percents: int) -> list[float]:
        """Percentiles of the seconds from a message's push to its pop."""
        ranked = sorted(self._residency)
        return [ranked[max(0, -(-len(ranked) * percent // 100) - 1)] for percent in percents]

    def _in_parallel(self, work: Callable[[int], None], workers: int) -> None:
        self._stop.clear()
        with ThreadPoolExecutor(workers) as pool:
            try:
                tasks = [pool.submit(work, number) for number in range(workers)]
                for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                    task.result()
            finally:
                self._stop.set()

    def _produce(self, worker: int) -> None:
        load, ids, pad = self.load, data_plane.transaction_ids(), "x" * self.load.payload_size
        for first in range(worker * load.batch, load.total, load.producers * load.batch):
            if self._stop.is_set():
                return
            partition, sent = f"p{first // load.batch % load.partitions}", time.perf_counter()
            payloads = (
                msgspec.json.encode(_Payload(self._run, number, sent, pad))
                for number in range(first, min(first + load.batch, load.total))
            )
            items = [PushItem(load.queue, msgspec.Raw(p), next(ids), partition) for p in payloads]
            with self._lock:
                self._sent += len(items)
            if others := set(data_plane.push(self.client, items).statuses) - set(data_plane.STORED):
                raise BackendError(f"the broker answered a push with {', '.join(sorted(others))}")

    def _consume(self, _worker: int) -> None:
        source = PopSource(self.load.queue, group=GROUP, max_partitions=1)
        while len(self._residency) < self.load.total and not self._stop.is_set():
            batch = data_plane.pop(self.client, source, self.load.batch, _POP_WAIT).messages
            now = time.perf_counter()
            if not batch:
                if now - self._last_pop > _STALLED_AFTER:
                    popped = f"{len(self._residency):,} of {self.load.total:,}"
                    raise BackendError(f"only {popped} messages came back")
                continue
            acks = [message.ack() for message in batch]
            if not all(one.success for one in data_plane.acknowledge(self.client, GROUP, acks)):
                raise BackendError("the broker refused an ack")
            ours = (m.data for m in batch if self._run.encode() in bytes(m.data))
            ages = [now - msgspec.json.decode(data, type=_Payload).sent for data in ours]
            with self._lock:
                self._residency.extend(ages)
                self._last_pop = max(self._last_pop, now)
