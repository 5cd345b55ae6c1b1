"""One operator's dealings with mqgov: the contexts, the pins, the audit log and open clusters."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from msgspec import structs

from mqops.brokers.registry import backend_spec
from mqops.contexts.model import DIRECT, SANDBOX, Context
from mqops.contexts.own_files import refuse_own_file
from mqops.contexts.paths import StatePaths
from mqops.contexts.store import ContextStore
from mqops.engine.cluster import ClusterHandle
from mqops.governance.audit.log import AuditLog
from mqops.governance.plans import Place
from mqops.support import system
from mqops.support.errors import AuthorizationError, UsageError
from mqops.support.pins import PinStore

Advance = Callable[[int], None]
ProgressBar = Callable[[str, int | None], contextlib.AbstractContextManager[Advance]]


@dataclass(frozen=True)
class Options:
    """`claimed_operator` is recorded and never trusted. `exact` counts by reading, at any cost."""

    config: Path | None = None
    context: str | None = None
    backend: str | None = None
    cluster: str = ""
    namespace: str = ""
    timeout: float = 30.0
    exact: bool = False
    claimed_operator: str = ""
    reason: str = ""
    audit_max_size: int = 0
    # The only contexts that may be reached, by whatever route.
    reachable: frozenset[str] | None = None


@dataclass
class WriteWindow:
    """Open while one plan is applied. `changed` says that a broker has confirmed a write in it."""

    changed: bool = False


def _no_progress(label: str, total: int | None) -> contextlib.AbstractContextManager[Advance]:
    return contextlib.nullcontext(lambda done: None)


class Invocation:
    def __init__(
        self,
        options: Options,
        notify: Callable[[str], None] = lambda line: None,
        progress: ProgressBar = _no_progress,
        ask_secret: Callable[[str], str] | None = None,
    ) -> None:
        self.options = options
        self.notify = notify
        self.progress = progress
        self.ask_secret = ask_secret
        # By context and key. They travel here because a request may be saved in a plan.
        self.new_secrets: dict[tuple[str, str], str] = {}
        self.operator = system.identity()
        self.paths = StatePaths(options.config)
        self.store = ContextStore(self.paths)
        self.pins = PinStore(self.paths.pin_files, notify)
        self.audit_log = AuditLog(self.paths.audit_log, options.audit_max_size)
        self._clusters: dict[Place, ClusterHandle] = {}
        self._open_writes: list[WriteWindow] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._clusters:
            self._clusters.popitem()[1].close()

    def at(self, place: Place, **options: Any) -> "Invocation":
        """A copy with another context chosen. The two share connections and close together."""
        other = copy.copy(self)
        other.options = replace(self.options, cluster="", **structs.asdict(place), **options)
        return other

    @property
    def _place(self) -> Place:
        return Place(self.options.context, self.options.backend, self.options.namespace)

    @property
    def cluster(self) -> ClusterHandle:
        """The chosen context's cluster."""
        if self._place not in self._clusters:
            self._clusters[self._place] = ClusterHandle(self, self._choose_context())
        return self._clusters[self._place]

    @property
    def chosen_context(self) -> Context | None:
        """The context of `cluster`, if that has been asked for."""
        cluster = self._clusters.get(self._place)
        return cluster.context if cluster else None

    def user_file(self, path: str | Path) -> Path:
        """A path from a file flag, made absolute; refused if it is one of mqgov's own."""
        absolute = Path(path).expanduser().absolute()
        refuse_own_file(self.store, absolute)
        return absolute

    @property
    def open_write(self) -> WriteWindow | None:
        return self._open_writes[-1] if self._open_writes else None

    @contextlib.contextmanager
    def writes_allowed(self, window: WriteWindow) -> Iterator[None]:
        self._open_writes.append(window)
        try:
            yield
        finally:
            self._open_writes.pop()

    def _choose_context(self) -> Context:
        options = self.options
        if options.backend:
            backend_spec(options.backend)
        name = options.context or self.store.current_name()
        if options.reachable is not None and (options.backend or name not in options.reachable):
            raise AuthorizationError(
                f"the context {name!r} is not among those that this caller was given",
                suggestion=f"It may use: {', '.join(sorted(options.reachable))}.",
            )
        context = self._context_named(name) if name else None
        if options.backend and (context is None or context.backend != options.backend):
            if context and options.context:
                raise UsageError(
                    f"the context {name!r} is a {context.backend} one, not {options.backend}",
                    suggestion="Leave out --backend or --context.",
                )
            context = Context(DIRECT, options.backend)
        if context is None and (names := [each.name for each in self.store.contexts()]):
            raise UsageError(
                "no context is chosen, so there is no broker to talk to",
                suggestion=f"Give --context, or 'mqgov ctx use', one of: {', '.join(names)}.",
            )
        if context is None:
            raise UsageError(
                "no context is chosen, so there is no broker to talk to",
                suggestion="Try the built-in one with --context sandbox, or add yours:\n"
                "mqgov ctx set dev --backend kafka --brokers 127.0.0.1:9092 && mqgov ctx use dev",
            )
        return structs.replace(
            context,
            cluster=options.cluster or context.cluster,
            namespace=options.namespace or context.namespace,
        )

    def _context_named(self, name: str) -> Context:
        if name != SANDBOX:
            return self.store.get(name)
        from mqops.sandbox.server import sandbox_context

        return sandbox_context(self.paths, self.notify)
