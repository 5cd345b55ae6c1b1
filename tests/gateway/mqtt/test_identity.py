"""Each way of logging in to NATS, several accounts, and a stream in another domain."""

import base64
import contextlib
import json
import os
import signal
import ssl
import time

import nkeys
import pytest

from tests.gateway.mqtt.site import PERSISTENT, stored
from tests.gateway.rig import LOOPBACK, Observer, gateway_thread
from tests.servers import nats
from tests.servers.certificates import Authority
from tests.servers.processes import free_port

ROUTING = {
    "bindings": [{"subjects": ["demo.>"], "stream": "DEMO"}],
    "mqtt": {"bindings": ["DEMO"], "listeners": [LOOPBACK]},
}


def listening(*listeners):
    return ROUTING | {"mqtt": ROUTING["mqtt"] | {"listeners": [LOOPBACK | x for x in listeners]}}


def assert_served(device, **login):
    assert device.connect("device", **login).code == 0
    assert device.subscribe("demo/a") == 1
    assert device.publish("demo/a", b"x") == 0
    assert device.receive().payload == b"x"


def new_key(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def jwt(issuer, subject, name, **claims):
    def encoded(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=")

    body = {
        "iat": int(time.time()) - 60,
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "name": name,
        "nats": {"version": 2, **claims},
    }
    parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def test_a_token_over_tls(tmp_path, dial):
    authority = Authority(tmp_path)
    own = authority.issue("nats")
    config = (
        f'authorization {{token: s3cret}}\ntls {{cert_file: "{own.cert}", key_file: "{own.key}"}}'
    )
    with nats.serve(tmp_path / "nats", config) as server:
        trust = ssl.create_default_context(cafile=authority.cert)
        login = {"url": server.url, "token": "s3cret"}
        settings = listening({"auth": {"mode": "token"}}) | {"nats": login}
        with Observer(server.url, token="s3cret", tls=trust) as observer:
            observer.provision(settings)
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"), gateway_thread(settings):
            pass
        login["tls"] = {"ca": authority.cert}
        with gateway_thread(settings) as running:
            (port,) = running.ports["mqtt"]
            assert_served(dial(port), password="s3cret")
            assert dial(port).connect("device", password="wrong").code == 0x86
            assert dial(port).connect("device").code == 0x87


def test_an_nkey_and_a_listener_with_a_fixed_user(tmp_path, dial):
    key = new_key(nkeys.PREFIX_BYTE_USER)
    (tmp_path / "seed").write_bytes(bytes(key.seed))
    users = f"{{nkey: {key.public_key.decode()}}}, {{user: sensors, password: pw}}"
    with nats.serve(tmp_path / "nats", f"authorization {{users: [{users}]}}") as server:
        settings = listening({"fixed": {"user": "sensors", "password": "pw"}})
        settings["nats"] = {"url": server.url, "nkey": str(tmp_path / "seed")}
        with Observer(server.url, user="sensors", password="pw") as observer:
            observer.provision(settings)
        with gateway_thread(settings) as running:
            assert_served(dial(running.ports["mqtt"][0]), user="anyone", password="anything")


def test_a_creds_file_and_bearer_jwts(tmp_path, dial):
    operator = new_key(nkeys.PREFIX_BYTE_OPERATOR)
    system, account = new_key(nkeys.PREFIX_BYTE_ACCOUNT), new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    user = new_key(nkeys.PREFIX_BYTE_USER)
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    stores = dict.fromkeys(["mem_storage", "disk_storage", "streams", "consumer"], -1)
    limits = free | {"conn": -1, "imports": -1, "exports": -1, "wildcards": True}
    accounts = {
        system: jwt(operator, system, "SYS", type="account", limits=limits),
        account: jwt(operator, account, "PLANT", type="account", limits=limits | stores),
    }
    preload = ", ".join(f'{key.public_key.decode()}: "{token}"' for key, token in accounts.items())
    config = f"""
        operator: "{jwt(operator, operator, "operator", type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload: {{{preload}}}
    """
    signed = jwt(account, user, "gateway", type="user", **free)
    creds = tmp_path / "gateway.creds"
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{signed}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    with nats.serve(tmp_path / "nats", config) as server:
        settings = listening({"auth": {"mode": "jwt"}})
        settings["nats"] = {"url": server.url, "creds": str(creds)}
        with Observer(server.url, user_credentials=str(creds)) as observer:
            observer.provision(settings)
        with gateway_thread(settings) as running:
            (port,) = running.ports["mqtt"]
            assert running.gateway.account_errors() == {"PLANT": None}
            bearer = jwt(account, user, "device", type="user", bearer_token=True, **free)
            assert_served(dial(port), password=bearer)
            assert dial(port).connect("device", password=signed).code == 0x86


def two_accounts(device_password="pw", device_rights="{}"):
    return f"""accounts {{
      A {{jetstream: enabled, users: [{{user: a, password: pw}},
         {{user: device, password: {device_password}, permissions: {device_rights}}}]}}
      B {{jetstream: enabled, users: [{{user: b, password: pw}}]}}
    }}"""


def test_accounts_share_neither_messages_nor_client_ids(tmp_path, dial):
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(nats.serve(tmp_path, two_accounts()))
        settings = ROUTING | {
            "nats": {"url": server.url, "user": "a", "password": "pw"},
            "accounts": {"B": {"user": "b", "password": "pw"}},
        }
        for index, user in enumerate("ab"):
            with Observer(server.url, user=user, password="pw") as observer:
                observer.provision(settings, account=index)
        (port,) = stack.enter_context(gateway_thread(settings)).ports["mqtt"]
        devices = {user: dial(port) for user in "ab"}
        for user, device in devices.items():
            device.connect("same id", user=user, password="pw")
            device.subscribe("demo/#")
        for user, device in devices.items():
            device.publish("demo/x", user.encode(), retain=True)
        assert [device.receive().payload for device in devices.values()] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("share", "change", "wills"),
    [
        (True, {"device_password": "changed"}, []),
        (True, {"device_rights": '{publish: {deny: ["demo.will"]}}'}, []),
        (False, {"device_rights": '{publish: {deny: ["demo.will"]}}'}, []),
        (True, {"device_rights": '{subscribe: {deny: ["demo.>"]}}'}, [b"gone"]),
    ],
)
def test_a_revoked_login_or_right_closes_its_clients(tmp_path, dial, share, change, wills):
    with nats.serve(tmp_path, two_accounts()) as server:
        settings = ROUTING | {
            "nats": {"url": server.url, "user": "a", "password": "pw"},
            "auth": {"refresh": "1s", "share": share},
        }
        with Observer(server.url, user="a", password="pw") as observer:
            observer.provision(settings)
        with gateway_thread(settings) as running:
            bystander, device, twin = (dial(running.ports["mqtt"][0]) for _ in range(3))
            bystander.connect("bystander", user="a", password="pw")
            will = {"topic": "demo/will", "payload": b"gone", "qos": 1}
            twin.connect("twin", user="device", password="pw", will=will)
            assert_served(device, user="device", password="pw")
            assert len(running.gateway.identities.open) == (2 if share else 3)
            file = tmp_path / "server.conf"
            file.write_text(file.read_text().replace(two_accounts(), two_accounts(**change)))
            server.send(signal.SIGHUP)
            assert (device.closed_with(), twin.closed_with()) == (0x87, 0x87)
            assert bystander.publish("demo/a") == 0
            # A will that was due would be published before this is accepted.
            assert dial(running.ports["mqtt"][0]).connect("twin", user="a", password="pw").code == 0
        with Observer(server.url, user="a", password="pw") as observer:
            assert stored(observer, "DEMO", "demo/will") == wills


@pytest.mark.parametrize(
    "rights", ['{subscribe: {deny: ["_INBOX.>"]}}', '{publish: {deny: ["demo.a"]}}']
)
def test_a_denial_by_nats_shows_changed_rights_at_once(tmp_path, dial, rights):
    with nats.serve(tmp_path, two_accounts()) as server:
        settings = ROUTING | {
            "nats": {"url": server.url, "user": "a", "password": "pw"},
            "auth": {"refresh": "1h"},
        }
        with Observer(server.url, user="a", password="pw") as observer:
            observer.provision(settings)
        with gateway_thread(settings) as running:
            idle, busy, later = (dial(running.ports["mqtt"][0]) for _ in range(3))
            idle.connect("idle", user="device", password="pw")
            busy.connect("busy", user="device", password="pw")
            file = tmp_path / "server.conf"
            changed = two_accounts(device_rights=rights)
            file.write_text(file.read_text().replace(two_accounts(), changed))
            server.send(signal.SIGHUP)
            server.wait_until(lambda: "Reloaded server" in server.log.read_text(), "the reload")
            with contextlib.suppress(OSError):  # it may be closed already
                busy.post("demo/a", b"x", 1)
            assert idle.closed_with() == 0x87
            assert later.connect("later", user="device", password="pw").code == 0
            assert not running.gateway.tenants[0].sessions.jetstream.faults.failing
            assert later.publish("demo/b") == 0


def test_streams_and_buckets_in_another_domain(tmp_path, dial):
    leaf_port = free_port()

    def server(domain, leafnodes):
        store = f'jetstream {{domain: {domain}, store_dir: "{tmp_path / domain}"}}'
        config = f"server_name: {domain}\n{store}\nleafnodes {{{leafnodes}}}"
        return nats.serve(tmp_path / domain, config)

    with (
        server("hub", f'listen: "127.0.0.1:{leaf_port}"') as hub,
        server("edge", f'remotes: [{{url: "nats://127.0.0.1:{leaf_port}"}}]') as edge,
        Observer(hub.url) as at_hub,
        Observer(edge.url) as at_edge,
    ):
        settings = ROUTING | {"nats": {"url": edge.url}, "domain": "hub"}
        at_edge.provision(settings)
        with gateway_thread(settings) as running:
            device = dial(running.ports["mqtt"][0])
            assert_served(device, **PERSISTENT)
            assert device.publish("demo/kept", b"kept", 2, retain=True) == 0
            device.subscribe("demo/+")
            assert device.receive().retain
        assert stored(at_hub, "DEMO", "demo/>") == [b"x", b"kept"]
        assert at_edge.api("STREAM.NAMES")["total"] == 0
