"""The pinned TLS keys: listing them, and forgetting one when its server's key has been rotated."""

from mqops.brokers.model import Advice
from mqops.contexts import clusters
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.engine.results import JsonResult, Listing, listing
from mqops.governance.plans import Effect
from mqops.support.errors import NotFoundError
from mqops.support.text import plural


class PinItem(JsonResult, frozen=True):
    address: str
    fingerprint: str
    file: str


def list_pins(invocation: Invocation) -> Listing[PinItem]:
    pins = sorted(invocation.pins.pins(), key=lambda pin: pin.address)
    return listing([PinItem(pin.address, pin.fingerprint, str(pin.path)) for pin in pins])


class ForgetPins(Request, tag="tls forget", frozen=True):
    address: str

    def subject(self) -> tuple[str, str]:
        return "tls forget", self.address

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
            return Applied(
                f"Forgot {plural(len(fingerprints), 'pinned key')} of {address}",
                "PinForgetResult",
                {"address": address, "fingerprints": fingerprints},
                f"forget {' '.join(fingerprints)}",
            )

        guards = clusters.guards_at(invocation.store, address)
        return Plan(
            self,
            Effect(
                f"{plural(len(doomed), 'pinned key')} of {address} will be forgotten",
                ("FINGERPRINT", "FILE"),
                tuple((pin.fingerprint, pin.file) for pin in doomed),
            ),
            [WriteTarget.local("tls forget", guards, guards[0] if guards else None)],
            apply,
            Advice(warnings=("The next connection pins whichever valid key the server shows.",)),
        )
