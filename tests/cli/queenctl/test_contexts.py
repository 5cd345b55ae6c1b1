import stat
from urllib.parse import parse_qs

import pytest
import yaml

from tests.brokers.queen.stand_in import health, stand_in
from tests.cli.queenctl.running import data, fails, ok, queenctl, table
from tests.servers.certificates import Authority

JWT = "aGVhZA.Ym9keQ.c2lnbg"


@pytest.fixture
def server():
    with stand_in(health("1.3.0")) as running:
        ok("config", "set-context", "dev", "--server", running.url)
        yield running


def token_sent(server, *flags):
    ok("ping", *flags)
    return server.requests[-1].headers.get("Authorization", "").removeprefix("Bearer ")


def test_the_life_of_a_context(home, keychain):
    assert fails(4, "config", "current-context") == ""
    assert "no server configured: set --server" in fails(1, "ping")
    ok("config", "set-context", "a", "--server", "http://127.0.0.1:1", "--token", "first")
    ok("config", "set-context", "b", "--server", "http://127.0.0.1:2", "--insecure")
    ok("config", "set-context", "b", "--token", "hunter2", "--no-keychain")
    assert ok("config", "current") == "a\n"
    rows = [(r["CURRENT"], r["AUTH"], r["INSECURE"]) for r in table("config", "get-contexts")]
    assert rows == [("*", "keychain", "false"), ("-", "literal", "true")]
    assert "hunter2" not in ok("config", "view")
    file = home / ".queen" / "config.yaml"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
    assert yaml.safe_load(file.read_text())["contexts"][0]["token-ref"] == "keychain://a"
    assert keychain == {("queenctl", "a"): "first"}
    fails(1, "config", "use-context", "c")
    ok("config", "rm", "a")
    assert (keychain, data("config", "view")["current-context"]) == ({}, "")
    ok("config", "use-context", "b")
    assert ok("config", "current-context") == "b\n"


def test_every_form_of_token_reference(server, keychain, tmp_path, monkeypatch):
    keychain["queenctl", "shared"] = "from-keychain"
    (tmp_path / "token").write_text("from-file\r\n", encoding="utf-16")
    for reference, token in {
        "": "",
        "env": "",
        "keychain://shared": "from-keychain",
        f"file://{tmp_path}/token": "from-file",
        "literal:env": "env",
        "qk_bare": "qk_bare",
    }.items():
        ok("config", "set-context", "dev", "--token-ref", reference)
        assert token_sent(server) == token
    for broken in ("keychain://absent", f"file://{tmp_path}/absent"):
        ok("config", "set-context", "dev", "--token-ref", broken)
        fails(3, "ping")
    monkeypatch.setenv("QUEEN_TOKEN", " from-env\n")
    assert token_sent(server) == "from-env"
    assert token_sent(server, "--token", "from-flag") == "from-flag"


def test_flags_beat_variables_which_beat_the_file(server, tmp_path, monkeypatch):
    with stand_in(health("1.6.0")) as other:

        def version(*flags):
            return data("ping", *flags)[0]["version"]

        ok("config", "set-context", "other", "--server", other.url)
        assert version() == "1.3.0"
        monkeypatch.setenv("QUEEN_CONTEXT", "other")
        assert (version(), version("--context", "dev")) == ("1.6.0", "1.3.0")
        monkeypatch.setenv("QUEEN_SERVER", server.url)
        assert (version(), version("--server", other.url)) == ("1.3.0", "1.6.0")
        monkeypatch.setenv("QUEEN_CONFIG", str(tmp_path / "empty.yaml"))
        assert "not found" in fails(1, "ping")


def test_insecure_overrides_the_file_only_when_typed(tmp_path):
    with stand_in(health("1.3.0"), Authority(tmp_path).issue("broker")) as secure:
        ok("config", "set-context", "dev", "--server", secure.url)
        assert "not trusted" in fails(3, "ping")
        ok("ping", "--insecure")
        ok("config", "set-context", "dev", "--insecure")
        ok("ping")
        fails(3, "ping", "--insecure=false")


def test_without_a_keychain_login_warns_and_set_context_refuses(server):
    assert "--no-keychain" in fails(3, "config", "set-context", "dev", "--token", JWT)
    result = queenctl("login", "--token", JWT)
    assert (result.status, "plain text" in result.err, JWT in result.out) == (0, True, False)
    assert token_sent(server) == JWT
    assert ok("logout", "--context", "dev") == "logged out from dev\n"
    assert token_sent(server) == ""


@pytest.mark.parametrize(
    "flags", [["--method", "ldap"], ["--context", "x"], ["--method", "password"], []]
)
def test_a_login_that_cannot_work(server, flags):
    fails(1, "login", *flags)


EXPIRING = "other=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"


@pytest.mark.parametrize(
    "routes",
    [
        {
            "POST /auth/login": (
                303,
                b"",
                ("Set-Cookie", EXPIRING),
                ("Set-Cookie", f"queen_session={JWT}"),
            )
        },
        {"POST /auth/login": (302, b"", ("Set-Cookie", f"renamed={JWT}; HttpOnly"))},
        {
            "POST /auth/login": (302, b"", ("Set-Cookie", "sid=7")),
            "GET /auth/session-token": lambda r: {
                "token": JWT if r.headers["Cookie"] == "sid=7" else ""
            },
        },
        {"POST /api/login": (200, {}, ("Set-Cookie", f"token={JWT}"))},
    ],
)
def test_a_password_is_traded_for_a_token(server, keychain, routes):
    server.routes |= routes
    ok("login", "-u", "oncall@example.com", stdin="p&ss word\n")
    form = parse_qs(server.sent("POST /auth/login")[0].body.decode())
    assert form == {"email": ["oncall@example.com"], "password": ["p&ss word"]}
    assert keychain == {("queenctl", "dev"): JWT}


@pytest.mark.parametrize(
    ("answer", "status", "complaint"),
    [
        ((401, b"<html>"), 3, "refused"),
        ((429, b"", ("Retry-After", 42)), 3, "42 seconds"),
        ((404, {}), 2, "--method token"),
    ],
)
def test_a_refused_password(server, keychain, answer, status, complaint):
    server.routes["POST /auth/login"] = answer
    assert complaint in fails(status, "login", "-u", "oncall", "--password", "wrong")
    assert keychain == {}


def test_a_browser_login(server, keychain, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", lambda url: opened.append(url) or True)
    server.routes["GET /auth/github"] = 302, b"", ("Location", "https://provider.invalid/")
    assert "no google login" in fails(1, "login", "--method", "google")
    ok("login", "--method", "github", "--no-browser", stdin=JWT)
    ok("login", "--method", "github", stdin=JWT)
    assert opened == [f"{server.url}/auth/github?next=/auth/session-token"]
    assert keychain == {("queenctl", "dev"): JWT}


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        ("set-context dev --protected=false", "--allow-context-change"),
        ("set-context dev --server http://127.0.0.1:1", "--allow-context-change"),
        ("delete-context dev", "--allow-context-delete"),
    ],
)
def test_taking_the_guard_off_a_server_needs_approval(server, change, flag):
    ok("config", "set-context", "dev", "--protected")
    ok("config", "set-context", "dev", "--token-ref", "env")
    before = ok("config", "view")
    assert flag in fails(3, "config", *change.split(), "--yes")
    assert ok("config", "view") == before
    ok("config", *change.split(), "--yes", "--ticket", "OPS-1", flag)
    assert ok("config", "view") != before
