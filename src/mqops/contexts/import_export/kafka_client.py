"""Imports a Kafka `client.properties`, of the Java client or of librdkafka, as a context."""

import re
import shlex
from pathlib import Path

from mqops.brokers.backend import SettingValue
from mqops.contexts.import_export.client_properties import ClientProperties
from mqops.contexts.import_export.imported import ImportedContexts, resolve_named_path
from mqops.contexts.model import Context
from mqops.contexts.settings import as_list
from mqops.support import pem
from mqops.support.errors import NotSupportedError, ValidationError

_KAFKA_KEY = re.compile(r"(?im)^[ \t]*(bootstrap\.servers|security\.protocol|sasl\.|ssl\.)")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
# For a store that is not PEM: what openssl extracts from it, and the flags that then take that.
_CONVERSIONS = {
    "ssl.truststore": ("-nokeys -out ca.pem", "--ca-cert ca.pem"),
    "ssl.keystore": ("-nodes -out client.pem", "--client-cert client.pem --client-key client.pem"),
    "schema.registry.ssl.truststore": (
        "-nokeys -out registry-ca.pem",
        "--schema-registry-ca-cert registry-ca.pem",
    ),
}

Settings = dict[str, SettingValue]


def is_client_properties(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".properties" or bool(_KAFKA_KEY.search(text))


def read_client_properties(path: Path, text: str, brokers: list[str]) -> ImportedContexts:
    """Converts a file. `brokers` stands in for `bootstrap.servers`, often left to a flag."""
    values = ClientProperties(path, text)
    brokers = brokers or as_list(values.take("bootstrap.servers", "metadata.broker.list"))
    if not brokers:
        raise ValidationError(
            f"{path} has no bootstrap.servers", suggestion="Add --brokers host:port to the command."
        )
    protocol = values.take("security.protocol").upper() or "PLAINTEXT"
    if protocol not in _PROTOCOLS:
        raise ValidationError(
            f"{path}: security.protocol is not one that Kafka has",
            suggestion=f"Use one of: {', '.join(_PROTOCOLS)}.",
        )
    settings: Settings = {"kafkaBrokers": [each.split("://")[-1] for each in brokers]}
    if protocol.endswith("SSL"):
        settings |= _tls(values)
    if protocol.startswith("SASL"):
        settings |= _sasl(values, brokers)
    if protocol == "SASL_PLAINTEXT":
        values.warnings.append("mqgov logs in only over TLS: give it a SASL_SSL port, and --tls.")
    settings |= _registry(values, settings)
    context = Context(path.stem, "kafka", {key: value for key, value in settings.items() if value})
    return ImportedContexts([context], sorted(values.unused), values.warnings)


def _tls(values: ClientProperties) -> Settings:
    if values.unused.get("ssl.endpoint.identification.algorithm", "https").lower() != "https":
        values.warnings.append("The file turns off the check of host names; mqgov never does.")
    if values.peek("ssl.ca.location") == "probe":  # librdkafka's word for the system's authorities
        values.take("ssl.ca.location")
    ca = _inline_pem(values, "CERTIFICATE", "ssl.truststore.certificates", "ssl.ca.pem")
    cert = _inline_pem(
        values, "CERTIFICATE", "ssl.keystore.certificate.chain", "ssl.certificate.pem"
    )
    key = _inline_pem(values, "PRIVATE KEY", "ssl.keystore.key", "ssl.key.pem")
    settings: Settings = {"kafkaTls": True}
    identity = "" if cert or key else _pem_store(values, "ssl.keystore")
    if ca:
        settings["kafkaCaCertPem"] = ca
    else:
        trusted = _file(values, "ssl.ca.location") or _pem_store(values, "ssl.truststore")
        settings["kafkaCaCertFile"] = trusted
    if cert:
        settings["kafkaClientCertPem"] = cert
    else:
        settings["kafkaClientCertFile"] = _file(values, "ssl.certificate.location") or identity
    if key:
        settings["kafkaClientKeyPem"] = key
    else:
        settings["kafkaClientKeyFile"] = _file(values, "ssl.key.location") or identity
    if key or settings["kafkaClientKeyFile"]:
        settings["kafkaClientKeyPassword"] = values.take_secret("ssl.key.password")
    for store, inline in (("truststore", ca), ("keystore", key)):
        if inline and values.peek(f"ssl.{store}.type").upper() == "PEM":
            values.take(f"ssl.{store}.type")
    return settings


def _inline_pem(values: ClientProperties, label: str, *keys: str) -> str:
    """Takes the PEM blocks with that label, so that a key among the certificates is never kept."""
    name = next((key for key in keys if values.unused.get(key)), None)
    try:
        return pem.on_one_line(values.take(name).replace("\\n", "\n"), label) if name else ""
    except ValueError as error:
        raise ValidationError(
            f"{values.path}: {name} {error}",
            suggestion="Give it from -----BEGIN to -----END, and end each line but the last "
            "with a backslash.",
        ) from None


def _sasl(values: ClientProperties, brokers: list[str]) -> Settings:
    mechanism = values.take("sasl.mechanism", "sasl.mechanisms").upper() or "GSSAPI"
    uses_iam = any("software.amazon.msk" in value for value in values.unused.values())
    if mechanism == "AWS_MSK_IAM" or (mechanism == "OAUTHBEARER" and uses_iam):
        values.warnings.append(_msk_advice(values, brokers))
        return {"kafkaSaslMechanism": "OAUTHBEARER"}
    if mechanism not in _MECHANISMS:
        raise NotSupportedError(
            f"{values.path} logs in with {mechanism[:40]}, which mqgov lacks",
            suggestion=f"Set sasl.mechanism to one of: {', '.join(_MECHANISMS)}.",
        )
    if mechanism == "OAUTHBEARER":
        values.warnings.append("OAUTHBEARER needs a program: see --token-command of 'ctx set'.")
        return {"kafkaSaslMechanism": mechanism}
    has_jaas = bool(values.unused.get("sasl.jaas.config"))
    options = values.take_jaas_options("username", "password")
    if has_jaas and not options:
        values.warnings.append("sasl.jaas.config holds no username or password, and was ignored.")
    return {
        "kafkaSaslMechanism": mechanism,
        "username": options.get("username") or values.take("sasl.username"),
        "password": options.get("password") or values.take_secret("sasl.password"),
    }


def _msk_advice(values: ClientProperties, brokers: list[str]) -> str:
    """Advice for an IAM login. It only shows the command: a program runs only if it was typed."""
    region = _MSK_REGION.search(",".join(brokers))
    options = values.take_jaas_options("awsrolearn", "awsprofilename")
    function, arguments = "generate_auth_token", [region[1] if region else "REGION"]
    for option, suffix in (("awsrolearn", "_from_role_arn"), ("awsprofilename", "_from_profile")):
        if re.fullmatch(r"[\w+=,.@:/-]+", options.get(option, "")):
            function, arguments = function + suffix, [*arguments, options[option]]
            break
    call = f"""{function}("{'", "'.join(arguments)}")"""
    code = f"from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as m; print(m.{call}[0])"
    quoted = f"python3 -c '{code}'".replace('"', '\\"')
    return (
        "MSK takes an IAM login as OAUTHBEARER, with a token that AWS's signer makes. Run: pip "
        "install aws-msk-iam-sasl-signer-python && mqgov ctx set NAME --keep --token-command "
        f'"{quoted}"'
    )


def _registry(values: ClientProperties, broker: Settings) -> Settings:
    urls = as_list(values.take("schema.registry.url"))
    if not urls:
        return {}
    if len(urls) > 1:
        values.warnings.append("Only the first schema.registry.url is used.")
    source = values.take(*_with_prefix("basic.auth.credentials.source")).upper()
    user = password = ""
    if source == "SASL_INHERIT":
        user, password = str(broker.get("username", "")), str(broker.get("password", ""))
    elif source != "URL":
        user, password = values.take_login(*_with_prefix("basic.auth.user.info"))
    return {
        "kafkaSchemaRegistryUrl": urls[0],
        "kafkaSchemaRegistryUsername": user,
        "kafkaSchemaRegistryPassword": password,
        "kafkaSchemaRegistryCaFile": _file(values, "schema.registry.ssl.ca.location")
        or _pem_store(values, "schema.registry.ssl.truststore"),
    }


def _with_prefix(key: str) -> tuple[str, str]:
    return f"schema.registry.{key}", key


def _file(values: ClientProperties, key: str) -> str:
    return resolve_named_path(values.path, values.take(key))


def _pem_store(values: ClientProperties, store: str) -> str:
    """The path of a PEM store. For any other kind, says how to convert it."""
    location = values.peek(f"{store}.location")
    if not location:
        return ""
    kind = values.peek(f"{store}.type").upper()
    if kind == "PEM" or (not kind and location.lower().endswith((".pem", ".crt"))):
        values.take(f"{store}.type")
        return _file(values, f"{store}.location")
    name, (extract, flags) = store.rpartition(".")[2], _CONVERSIONS[store]
    values.warnings.append(
        f"The {name} is not PEM, so it was left out. Convert it: keytool -importkeystore "
        f"-srckeystore {shlex.quote(location)} -destkeystore {name}.p12 -deststoretype "
        f"PKCS12 && openssl pkcs12 -in {name}.p12 {extract}. Then run: "
        f"mqgov ctx set NAME --keep {flags}"
    )
    return ""
