import base64
import json
import shlex
import sys
import time

import pytest

from mqops.support import errors
from mqops.support.pins import PinStore
from tests.servers.certificates import Authority

pytestmark = pytest.mark.broker("kafka")
PASSWORD_MECHANISMS = ["PLAIN", "scram-sha-256", "SCRAM_SHA_512"]


@pytest.fixture
def pins(tmp_path):
    return PinStore([tmp_path / "tls_known_hosts"], print)


@pytest.fixture
def log_in(connect, kafka_server, pins):
    def build(mechanism="PLAIN", brokers=kafka_server.sasl, **settings):
        login = {"username": "admin", "password": kafka_server.passwords["admin"]}
        secure = {"kafkaCaCertFile": kafka_server.ca, "kafkaSaslMechanism": mechanism}
        return connect(brokers, pins=pins, **(login | secure | settings))

    return build


def token_command(lifetime):
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": "admin", "iat": now - 600, "exp": now + lifetime}
    encoded = [base64.urlsafe_b64encode(json.dumps(each).encode()).rstrip(b"=") for each in parts]
    token = b".".join(encoded).decode() + "."
    return shlex.join([sys.executable, "-S", "-c", f"print({token!r})"])


@pytest.mark.parametrize("mechanism", PASSWORD_MECHANISMS)
def test_a_password_logs_in_and_a_wrong_one_is_refused_not_retried(log_in, new_topic, mechanism):
    assert log_in(mechanism).describe_topic(new_topic()).partition_count == 1
    with pytest.raises(errors.AuthError, match=r"refused the \S+ login") as refusal:
        log_in(mechanism, password="not-the-password").identify()
    assert "not-the-password" not in str(refusal.value)


def test_a_token_logs_in_and_an_expired_one_is_refused(log_in, new_topic):
    ours = log_in("", kafkaTokenCommand=token_command(3600))
    assert ours.describe_topic(new_topic()).partition_count == 1
    with pytest.raises(errors.AuthError, match="invalid_token"):
        log_in("oauthbearer", kafkaTokenCommand=token_command(-300)).identify()


def test_a_client_certificate_logs_in(connect, kafka_server, new_topic, tmp_path):
    def with_identity(cert, key):
        files = {"kafkaClientCertFile": cert, "kafkaClientKeyFile": key}
        return connect(kafka_server.mtls, kafkaCaCertFile=kafka_server.ca, **files)

    ours = with_identity(kafka_server.client_cert, kafka_server.client_key)
    assert ours.describe_topic(new_topic()).partition_count == 1
    stranger = Authority(tmp_path, "other").issue("client")
    for identity in [("", ""), (stranger.cert, stranger.key)]:
        with pytest.raises(errors.AuthError, match="handshake"):
            with_identity(*identity).identify()


def test_an_unknown_authority_is_refused_and_pins_nothing(log_in, pins, tmp_path):
    with pytest.raises(errors.AuthError, match="not trusted"):
        log_in(kafkaCaCertFile=Authority(tmp_path, "other").cert).identify()
    assert pins.pins() == []


def test_an_advertised_broker_is_pinned_and_checked(log_in, kafka_server, pins, new_topic):
    name = new_topic()
    log_in(brokers=kafka_server.detour).describe_topic(name)
    first, advertised = pins.pins()
    assert advertised.address == kafka_server.sasl.replace("127.0.0.1", "localhost")
    assert first.key != advertised.key

    first.path.write_text(first.line() + first.line().replace(first.address, advertised.address))
    with pytest.raises(errors.AuthError, match=f"key of {advertised.address} has changed"):
        log_in(brokers=kafka_server.detour).describe_topic(name)


def test_the_wrong_kind_of_port_says_what_to_check(connect, log_in, kafka_server):
    mistakes = [
        (connect(kafka_server.sasl), "TLS"),
        (log_in(brokers=kafka_server.bootstrap), "TLS"),
        (connect(kafka_server.sasl, kafkaCaCertFile=kafka_server.ca), "--sasl-mechanism"),
    ]
    for ours, hint in mistakes:
        with pytest.raises((errors.UnreachableError, errors.AuthError)) as failure:
            ours.identify()
        assert hint in failure.value.suggestion


def test_a_dead_advertised_address_is_named_beside_the_live_one(connect, kafka_server, new_topic):
    ours = connect(kafka_server.misadvertised)
    with pytest.raises(errors.UnreachableError) as failure:
        ours.describe_topic(new_topic())
    assert kafka_server.closed in failure.value.message
    assert kafka_server.misadvertised in failure.value.message
    checks = {check.address: check.error is None for check in ours.check_nodes()}
    assert checks == {kafka_server.misadvertised: True, kafka_server.closed: False}


def test_a_dead_first_broker_is_passed_over(connect, kafka, kafka_server):
    cluster = connect(f"{kafka_server.closed},{kafka_server.bootstrap}").identify()
    assert cluster.id == kafka.admin.list_topics(timeout=60).cluster_id
    assert cluster.nodes == (kafka_server.bootstrap,)
