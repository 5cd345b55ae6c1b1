"""Which server a command talks to, and as whom: a flag, else a variable, else the context.

A context's token, and its `insecure`, hold only for the server that they were given for.
"""

import os
import ssl
import warnings
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from urllib3.exceptions import InsecureRequestWarning

from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.spec import server_address
from mqops.contexts import queenctl_tokens as tokens
from mqops.contexts.queenctl import QueenConfig, QueenContext
from mqops.support.errors import UsageError
from mqops.support.redaction import redact_url


@dataclass(frozen=True)
class ServerChoice:
    server: str
    insecure: bool
    context: QueenContext | None
    config: QueenConfig
    token_ref: str = field(repr=False)
    # Says why the context's token is not sent, if it is not.
    warning: str = ""

    def connect(self, *, anonymous: bool = False) -> QueenClient:
        token = "" if anonymous else tokens.resolve(self.token_ref)
        return QueenClient(self.server, token, tls=_unverified() if self.insecure else None)


def chosen_context(config: QueenConfig, flag: str | None) -> QueenContext | None:
    name = flag or os.environ.get("QUEEN_CONTEXT") or config.current
    return config.named(name) if name else None


def resolve(
    config: QueenConfig,
    *,
    context: str | None = None,
    server: str | None = None,
    token: str | None = None,
    insecure: bool | None = None,
) -> ServerChoice:
    chosen = chosen_context(config, context)
    stored = chosen or QueenContext("")
    server = (server or os.environ.get("QUEEN_SERVER") or stored.server).strip()
    if not server:
        raise UsageError(
            "no server configured: set --server, QUEEN_SERVER, or run 'queenctl config set-context'"
        )
    token = token or os.environ.get("QUEEN_TOKEN", "").strip()
    token_ref, warning = tokens.LITERAL + token if token else stored.token_ref, ""
    is_stored = not token and tokens.kind(token_ref) not in ("none", "env")
    if is_stored and not is_same_server(server, stored.token_server or stored.server):
        token_ref = ""
        warning = (
            f"the token of the context {stored.name!r} was not given for {redact_url(server)}, so "
            "it is not sent there; give one with --token, QUEEN_TOKEN or 'queenctl login'"
        )
    if insecure is None:
        insecure = stored.insecure and is_same_server(server, stored.server)
    return ServerChoice(server, insecure, chosen, config, token_ref, warning)


def is_same_server(one: str, other: str) -> bool:
    """Whether two URLs have the same scheme, host and port, as they are written."""
    try:
        first, second = ((urlsplit(url).scheme, server_address(url)) for url in (one, other))
    except (UsageError, ValueError):
        return False
    return first == second


def _unverified() -> ssl.SSLContext:
    # The user asked for this, so the library need not say it again on each run.
    warnings.simplefilter("ignore", InsecureRequestWarning)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
