"""The TLS context of the listeners."""

import logging
import ssl

from mqops.gateway.config.model import ListenerTls
from mqops.support.errors import LocalIOError

log = logging.getLogger("mqops.gateway")

_HINTS = {
    "WRONG_VERSION_NUMBER": "the client does not speak TLS",
    "HTTP_REQUEST": "the client does not speak TLS",
    "UNSUPPORTED_PROTOCOL": "the client has neither TLS 1.2 nor 1.3",
    "TLSV1_ALERT_UNKNOWN_CA": "the client does not trust the authority of tls.cert",
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "tls.client_ca is set, and the client has no certificate",
    "CERTIFICATE_VERIFY_FAILED": "tls.client_ca does not vouch for the client's certificate",
}


class _ReportingHandshake(ssl.SSLObject):
    """Logs a failed handshake, which event loops drop in silence. The peer is unknown here."""

    def do_handshake(self) -> None:
        try:
            super().do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise
        except ssl.SSLError as error:
            about = {"error": error.reason or str(error)}
            if error.reason in _HINTS:
                about["hint"] = _HINTS[error.reason]
            log.info("a TLS handshake failed", extra=about)
            raise


def server_context(tls: ListenerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslobject_class = _ReportingHandshake
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
        if tls.client_ca:
            context.load_verify_locations(tls.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise LocalIOError(
            "cannot load the files of tls",
            cause=str(error),
            suggestion="Give PEM files, and the certificate's own key without a passphrase",
        ) from error
    return context
