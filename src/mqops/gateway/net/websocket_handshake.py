"""Accepts or refuses the HTTP request that opens a WebSocket. No I/O."""

import base64
import hashlib
from typing import NamedTuple

from mqops.gateway.config.model import Listener
from mqops.gateway.net.http_exchange import END_OF_HEAD, HttpExchange

MAX_REQUEST = 16 * 1024
SUBPROTOCOLS = ("mqtt", "mqttv3.1", "amqp")

_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class UpgradeAnswer(NamedTuple):
    """The response to send. `refusal` is for the log, and names a refused path or origin."""

    response: bytes
    accepted: bool = False
    refusal: str = ""


def answer_upgrade(listener: Listener, head: bytes) -> UpgradeAnswer:
    """Judge a request by its head, which is either complete or longer than `MAX_REQUEST`."""
    exchange = HttpExchange()

    def refuse(status: int, refusal: str = "", **headers: str) -> UpgradeAnswer:
        response = exchange.response_head(status, headers | {"Content-Length": "0"})
        return UpgradeAnswer(response, refusal=refusal)

    if len(head.removesuffix(END_OF_HEAD)) > MAX_REQUEST:
        return refuse(431)
    try:
        exchange.read_head(head)
    except ValueError:
        return refuse(400)
    if exchange.method != "GET":
        return refuse(400)
    if listener.path not in (exchange.path, "*"):
        return refuse(404, f"it asks for {exchange.path[:200]}, and the path is {listener.path}")
    headers = exchange.headers
    if (
        headers.get("upgrade", "").lower() != "websocket"
        or headers.get("sec-websocket-version") != "13"
        or "sec-websocket-key" not in headers
    ):
        return refuse(426, **{"Upgrade": "websocket", "Sec-WebSocket-Version": "13"})
    origin = headers.get("origin", "").lower()
    listed = [allowed.lower().rstrip("/") for allowed in listener.origins]
    own = _authority(origin.partition("://")[2]) == _authority(headers.get("host", "").lower())
    if origin and not own and origin not in listed and "*" not in listed:
        return refuse(403, f"{origin[:200]} is not among the origins")
    return UpgradeAnswer(exchange.response_head(101, _upgrade_headers(headers)), accepted=True)


def _upgrade_headers(asked: dict[str, str]) -> dict[str, str]:
    key = (asked["sec-websocket-key"] + _GUID).encode("latin-1")
    accept = base64.b64encode(hashlib.sha1(key, usedforsecurity=False).digest()).decode()
    headers = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
    offered = [name.strip() for name in asked.get("sec-websocket-protocol", "").split(",")]
    if chosen := [name for name in SUBPROTOCOLS if name in offered]:
        headers["Sec-WebSocket-Protocol"] = chosen[0]
    return headers


def _authority(host: str) -> str:
    return host.removesuffix(":80").removesuffix(":443")
