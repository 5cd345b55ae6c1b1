"""The one way to build a client's TLS context.

The chain and the host name are verified first, then the pin, all inside the handshake: a server
with the wrong key never receives a byte of ours.
"""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from mqops.support.addresses import Address
from mqops.support.errors import AuthError, CredentialStoreError, UsageError, ValidationError
from mqops.support.files import read_text
from mqops.support.pins import PinStore


@dataclass(frozen=True)
class TlsFiles:
    """Paths of PEM files. With no `ca`, the system's authorities are trusted."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None


def client_context(
    tls: TlsFiles, pins: PinStore | None = None, *, port: int | None = None
) -> ssl.SSLContext:
    """`port` names the pinned port where the socket cannot: under asyncio, or through a proxy."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if tls.ca:
        _trust(context, tls.ca)
    else:
        context.load_default_certs()
    if tls.cert or tls.key:
        _identify(context, tls)
    if pins is not None:
        _pin(context, pins, port)
    return context


def handshake_error(address: object, error: ssl.SSLError) -> AuthError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return AuthError(
            f"the TLS certificate of {address} is not trusted",
            cause=error.verify_message,
            suggestion="Give the authority that signed it as the CA file, and use a host name "
            "that the certificate lists.",
        )
    return AuthError(
        f"the TLS handshake with {address} failed",
        cause=error.reason or str(error),
        suggestion="Check that this port speaks TLS, and whether it wants a client certificate.",
    )


def _trust(context: ssl.SSLContext, path: str) -> None:
    pem = read_text(Path(path).expanduser()).encode("ascii", "ignore").decode()
    try:
        context.load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise ValidationError(
            f"the CA file {path} holds no PEM certificate",
            suggestion="Give a file with a '-----BEGIN CERTIFICATE-----' block.",
        ) from None


def _identify(context: ssl.SSLContext, tls: TlsFiles) -> None:
    if not (tls.cert and tls.key):
        raise UsageError(
            "a client certificate and its key go together", suggestion="Give both files."
        )

    def refuse_to_prompt() -> NoReturn:
        raise OSError("the key is encrypted")

    try:
        context.load_cert_chain(
            Path(tls.cert).expanduser(), Path(tls.key).expanduser(), refuse_to_prompt
        )
    except OSError as error:
        raise CredentialStoreError(
            f"cannot load the client certificate {tls.cert} with the key {tls.key}",
            cause=error.strerror or str(error),
            suggestion="Both must be readable PEM files that belong together, the key unencrypted.",
        ) from None


def _pin(context: ssl.SSLContext, pins: PinStore, port: int | None) -> None:
    def check(host: str | None, peer_port: int | None, certificate: bytes | None) -> None:
        if not (host and peer_port and certificate):
            raise AuthError(f"cannot check the TLS key of {host}: it showed no certificate")
        pins.check(Address(host.lower().rstrip("."), peer_port), certificate)

    class PinnedSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            check(self.server_hostname, port or self.getpeername()[1], self.getpeercert(True))

    class PinnedObject(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            check(self.server_hostname, port, self.getpeercert(True))

    context.sslsocket_class = PinnedSocket
    context.sslobject_class = PinnedObject
