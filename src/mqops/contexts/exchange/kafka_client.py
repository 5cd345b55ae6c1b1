"""A Kafka `client.properties`, of the Java client or of librdkafka, as a context."""

import re
import shlex
from pathlib import Path

from mqops.brokers.backend import SettingValue
from mqops.contexts.exchange.imported import Imported, beside
from mqops.contexts.exchange.properties import parse_properties
from mqops.contexts.model import Context
from mqops.contexts.settings import as_list
from mqops.support.errors import NotSupportedError, ValidationError

_TELLTALE = re.compile(r"(?im)^[ \t]*(bootstrap\.servers|security\.protocol|sasl\.|ssl\.)")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_JAAS_OPTION = re.compile(
    r"""\b(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"""
)
_PLACEHOLDER = re.compile(r"\$\{[^}]+\}|\{\{.+\}\}")

Settings = dict[str, SettingValue]


def is_client_properties(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".properties" or bool(_TELLTALE.search(text))


def read_client_properties(path: Path, text: str, brokers: list[str]) -> Imported:
    """`brokers` stands in for `bootstrap.servers`, which such files often leave to a flag."""
    reader = _Reader(path, text)
    listed = as_list(reader.take("bootstrap.servers", "metadata.broker.list"))
    if not (brokers or listed):
        raise ValidationError(
            f"{path} has no bootstrap.servers", suggestion="Add --brokers host:port to the command."
        )
    protocol = reader.take("security.protocol").upper() or "PLAINTEXT"
    if protocol not in _PROTOCOLS:
        raise ValidationError(
            f"{path}: security.protocol is not one that Kafka has",
            suggestion=f"Use one of: {', '.join(_PROTOCOLS)}.",
        )
    settings: Settings = {"kafkaBrokers": [each.split("://")[-1] for each in brokers or listed]}
    if protocol.endswith("SSL"):
        settings |= reader.tls()
    if protocol.startswith("SASL"):
        settings |= reader.sasl()
    settings |= reader.registry()
    context = Context(path.stem, "kafka", {key: value for key, value in settings.items() if value})
    return Imported([context], sorted(reader.left), reader.warnings)


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        entries = parse_properties(text, str(path))
        self.left = {key.lower(): value.strip() for key, value in entries.items()}
        self.warnings: list[str] = []
        # A stray line may be a piece of a password, and ignored keys are printed.
        strays = [key for key in self.left if not re.fullmatch(r"[a-z_]+(\.[\w-]+)+|acks", key)]
        if {"username", "password"} & set(strays):
            raise ValidationError(
                f"{path}: a line of sasl.jaas.config stands alone",
                suggestion="End each line before it with a backslash, and no space after that.",
            )
        self.left = {key: value for key, value in self.left.items() if key not in strays}
        if strays:
            self.warnings.append(f"Lines that hold no dotted key were ignored: {len(strays)}.")

    def take(self, *keys: str) -> str:
        values = [(key, self.left.pop(key)) for key in keys if key in self.left]
        for key, value in values:
            if _PLACEHOLDER.search(value):
                raise ValidationError(
                    f"{self._path}: {key} holds a placeholder, not a value",
                    suggestion="Fill it in, or remove the line and give it with: mqgov ctx set",
                )
        return next((value for _, value in values if value), "")

    def tls(self) -> Settings:
        trusted = self._store("truststore", "-nokeys -out ca.pem", "--ca-cert ca.pem")
        identity = self._store(
            "keystore", "-nodes -out client.pem", "--client-cert client.pem --client-key client.pem"
        )
        if self.left.get("ssl.endpoint.identification.algorithm", "https").lower() != "https":
            self.warnings.append("The file turns off the check of host names; mqgov never does.")
        return {
            "kafkaTls": True,
            "kafkaCaCertFile": self._file("ssl.ca.location") or trusted,
            "kafkaClientCertFile": self._file("ssl.certificate.location") or identity,
            "kafkaClientKeyFile": self._file("ssl.key.location") or identity,
        }

    def sasl(self) -> Settings:
        mechanism = self.take("sasl.mechanism", "sasl.mechanisms").upper() or "GSSAPI"
        if mechanism not in _MECHANISMS:
            raise NotSupportedError(
                f"{self._path} logs in with {mechanism[:40]}, which mqgov lacks",
                suggestion=f"Set sasl.mechanism to one of: {', '.join(_MECHANISMS)}.",
            )
        if mechanism == "OAUTHBEARER":
            self.warnings.append("OAUTHBEARER needs a program: see --token-command of 'ctx set'.")
            return {"kafkaSaslMechanism": mechanism}
        options = {
            name.lower(): re.sub(r"\\(.)", r"\1", double or single) or bare
            for name, double, single, bare in _JAAS_OPTION.findall(self.take("sasl.jaas.config"))
        }
        return {
            "kafkaSaslMechanism": mechanism,
            "username": self.take("sasl.username") or options.get("username", ""),
            "password": self.take("sasl.password") or options.get("password", ""),
        }

    def registry(self) -> Settings:
        urls = as_list(self.take("schema.registry.url"))
        if not urls:
            return {}
        if len(urls) > 1:
            self.warnings.append("Only the first schema.registry.url is used.")
        self.take("basic.auth.credentials.source", "schema.registry.basic.auth.credentials.source")
        login = self.take("schema.registry.basic.auth.user.info", "basic.auth.user.info")
        user, _, password = login.partition(":")
        return {
            "kafkaSchemaRegistryUrl": urls[0],
            "kafkaSchemaRegistryUsername": user,
            "kafkaSchemaRegistryPassword": password,
        }

    def _file(self, key: str) -> str:
        return beside(self._path, self.take(key))

    def _store(self, store: str, extract: str, flags: str) -> str:
        """The path of a PEM store. For any other kind, says how to convert it."""
        location = self.left.get(f"ssl.{store}.location")
        if location and self.left.get(f"ssl.{store}.type", "").upper() == "PEM":
            self.take(f"ssl.{store}.type")
            return self._file(f"ssl.{store}.location")
        if location:
            self.warnings.append(
                f"The {store} is not PEM, so it was left out. Convert it: keytool -importkeystore "
                f"-srckeystore {shlex.quote(location)} -destkeystore {store}.p12 -deststoretype "
                f"PKCS12 && openssl pkcs12 -in {store}.p12 {extract}. Then run: "
                f"mqgov ctx set NAME --keep {flags}"
            )
        return ""
