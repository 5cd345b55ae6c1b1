"""`tls forget`: forgets a server's pinned keys."""

from typing import Annotated

from mqops.contexts import clusters
from mqops.engine.plan import Applied, Effect, Invocation, Plan, Request, WriteTarget, warns
from mqops.engine.verbs import R0, Flag, Verb
from mqops.governance.risk import GUARDED_CONTEXT
from mqops.operations.tls.list import BY_ADDRESS, list_pins
from mqops.support.errors import NotFoundError
from mqops.support.text import plural

TLS_FORGET = Verb(
    "tls forget",
    R0,
    "allow-context-change",
    event="tls.forget",
    aggravation=GUARDED_CONTEXT,
    local=True,
    refuses=BY_ADDRESS,
    example="broker.example.com:9093 --dry-run",
)


@TLS_FORGET.write
class ForgetPins(Request, tag="tls forget", frozen=True):
    """Forget the keys of ADDRESS, after they were rotated on purpose."""

    verb = TLS_FORGET
    address: Annotated[str, Flag("ADDRESS")]

    def plan(self, invocation: Invocation) -> Plan:
        address = self.address.strip().lower()
        doomed = [pin for pin in list_pins(invocation).items if pin.address == address]
        if not doomed:
            raise NotFoundError(
                f"no key is pinned for {self.address!r}",
                suggestion="Give an address as it is shown by: mqgov tls list",
            )

        def apply() -> Applied:
            fingerprints = [pin.fingerprint for pin in invocation.pins.forget(address)]
            sentence = f"Forgot {plural(len(fingerprints), 'pinned key')} of {address}"
            result = {"address": address, "fingerprints": fingerprints}
            return Applied(sentence, "PinForgetResult", result, f"forget {' '.join(fingerprints)}")

        guards = clusters.guards_at(invocation.store, address)
        summary = f"{plural(len(doomed), 'pinned key')} of {address} will be forgotten"
        rows = tuple((pin.fingerprint, pin.file) for pin in doomed)
        return Plan(
            self,
            Effect(summary, ("FINGERPRINT", "FILE"), rows),
            [WriteTarget.local(TLS_FORGET, guards, guards[0] if guards else None)],
            apply,
            warns("The next connection pins whichever valid key the server shows."),
        )
