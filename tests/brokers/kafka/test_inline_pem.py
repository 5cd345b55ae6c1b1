"""A `client.properties` that holds its certificates and key, on the real broker."""

import ssl
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from mqops.support.tls import TlsFiles, client_context
from tests.commands import mqgov, mqgov_json
from tests.contexts.support import ENCRYPTED, PASSPHRASE, state_files, write_private
from tests.servers.certificates import Authority

JAVA = "ssl.truststore.certificates", "ssl.keystore.certificate.chain", "ssl.keystore.key"
LIBRDKAFKA = "ssl.ca.pem", "ssl.certificate.pem", "ssl.key.pem"


def encrypted(path, password):
    return (
        serialization.load_pem_private_key(Path(path).read_bytes(), None)
        .private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        .decode()
    )


@pytest.mark.broker("kafka")
@pytest.mark.parametrize(
    ("keys", "line_break", "key_as"),
    [
        (JAVA, " \\\n    ", "clear"),
        (JAVA, "\\\n", "encrypted"),
        (LIBRDKAFKA, "\\n", "clear"),
        (LIBRDKAFKA, "\\n", "encrypted file"),
    ],
)
def test_it_logs_in_and_the_key_is_only_in_the_store(
    kafka_server, tmp_path, home, monkeypatch, keys, line_break, key_as
):
    monkeypatch.setenv(PASSPHRASE, "passphrase")
    paths = kafka_server.ca, kafka_server.client_cert, kafka_server.client_key
    ca, cert, key = (Path(path).read_text() for path in paths)
    values = {"bootstrap.servers": kafka_server.mtls, "security.protocol": "SSL"}
    if key_as != "clear":
        key, values["ssl.key.password"] = encrypted(paths[2], b"Key-passw0rd"), "Key-passw0rd"
    # A bundle may hold the key beside the certificate.
    values |= dict(zip(keys, (ca, cert + key, key), strict=True))
    if key_as == "encrypted file":
        values["ssl.key.location"] = str(write_private(tmp_path / "key", values.pop(keys[2])))
    text = "\n".join(f"{k}={v.strip()}".replace("\n", line_break) for k, v in values.items())
    importing = "ctx", "import", "-f", write_private(tmp_path / "mtls.properties", text)

    assert "needs a store" in mqgov_json(*importing).error["message"]
    assert state_files() == [False, False]
    shown = mqgov(*importing, *ENCRYPTED, "--dry-run").out
    assert mqgov_json(*importing, *ENCRYPTED).data["ignoredKeys"] == []
    assert mqgov_json("ctx", "test", "mtls").data["ok"]
    shown += mqgov("ctx", "export", "mtls").out + mqgov_json("ctx", "list").out
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    for secret in (key.splitlines()[2][:30], "Key-passw0rd"):
        assert secret not in shown and secret.encode() not in stored


def test_a_stored_key_touches_the_disk_only_encrypted(tmp_path, monkeypatch):
    identity, seen = Authority(tmp_path).issue("client"), {}
    load = ssl.SSLContext.load_cert_chain

    def look_then_load(context, path, **options):
        seen[path] = path.read_text()
        load(context, path, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", look_then_load)
    client_context(TlsFiles(cert=identity.cert, key_pem=Path(identity.key).read_text()))
    [(path, text)] = seen.items()
    assert "BEGIN ENCRYPTED PRIVATE KEY" in text and "BEGIN PRIVATE KEY" not in text
    assert not path.parent.exists()
