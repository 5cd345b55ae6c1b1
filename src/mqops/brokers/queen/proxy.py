"""Getting a token from the proxy that can stand in front of a broker."""

import re
from urllib.parse import urlencode

import msgspec

from mqops.brokers.queen.client import QueenClient, QueenReply
from mqops.support import http
from mqops.support.errors import AuthError, BackendError, UsageError
from mqops.support.redaction import register_secret

_TOKEN_COOKIES = ("queen_session", "queen_token", "token")
_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+")
# Repeated headers arrive joined by commas, and an Expires date holds a comma too.
_COOKIE = re.compile(r"(?:^|,\s*)([\w.-]+)=([^;,\s]*)")
_NO_PROXY = "Only the proxy has a login. For a bare broker, use --method token."


class _Session(msgspec.Struct):
    token: str


def password_login(client: QueenClient, user: str, password: str) -> str:
    register_secret(password)
    answer = client.http.request(
        "POST",
        "/auth/login",
        body=urlencode({"email": user, "password": password}).encode(),
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    )
    if not 300 <= answer.status < 400 and answer.status not in (401, 429):
        credentials = {"username": user, "password": password}
        answer = client.http.request("POST", "/api/login", json=credentials)
    if answer.status in (401, 403):
        raise AuthError(f"{answer.origin} refused that user and password")
    if answer.status == 429:
        raise AuthError(
            f"{answer.origin} has seen too many login attempts",
            suggestion=f"Try again in {answer.headers.get('Retry-After', '60')} seconds.",
        )
    if answer.status >= 400:
        raise BackendError(
            f"{answer.origin} answered the login with HTTP {answer.status}", suggestion=_NO_PROXY
        )
    return register_secret(_token(client, answer))


def provider_login_path(client: QueenClient, provider: str) -> str:
    """The page on which a person signs in with Google or GitHub, and is then shown a token."""
    answer = client.http.request("GET", f"/auth/{provider}")
    if 300 <= answer.status < 400 and answer.headers.get("Location", "").startswith("https://"):
        return f"/auth/{provider}?next=/auth/session-token"
    raise UsageError(f"{answer.origin} offers no {provider} login", suggestion=_NO_PROXY)


def _token(client: QueenClient, answer: http.HttpReply) -> str:
    cookies = dict(_COOKIE.findall(answer.headers.get("Set-Cookie", "")))
    candidates = [cookies.get(name, "") for name in _TOKEN_COOKIES]
    candidates += [value for value in cookies.values() if _JWT.fullmatch(value)]
    if token := next(filter(None, candidates), None):
        return str(token)
    jar = "; ".join(f"{name}={value}" for name, value in cookies.items())
    session = client.http.request("GET", "/auth/session-token", headers={"Cookie": jar})
    if not session.ok:
        raise AuthError(f"{answer.origin} gave no token for that login", suggestion=_NO_PROXY)
    return QueenReply(session.status, session.body, session.origin).parse(_Session).token
