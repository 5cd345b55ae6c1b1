"""What the declarations of the `ctx` verbs share."""

from functools import partial
from typing import Annotated

from mqops.engine.verbs import R0, Flag, Verb
from mqops.governance.risk import GUARDED_CONTEXT

STORED_ONLY = {"--backend": "it works on stored contexts"}
ContextName = Annotated[str, Flag("NAME", same_as="--context", names_context=True)]
OptionalName = Annotated[str | None, Flag("[NAME]", same_as="--context", names_context=True)]
# A change of contexts is free, unless it touches a guarded one.
context_change = partial(
    Verb,
    tier=R0,
    flag="allow-context-change",
    aggravation=GUARDED_CONTEXT,
    local=True,
    refuses=STORED_ONLY,
)
