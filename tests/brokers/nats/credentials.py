"""Makes nkeys, and the chain of JWTs that a server in operator mode wants."""

import base64
import json
import os

import nkeys


class Key:
    def __init__(self, prefix=nkeys.PREFIX_BYTE_USER):
        self.seed = nkeys.encode_seed(os.urandom(32), prefix).decode()
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def vouch_for(self, subject, kind, **claims):
        def encode(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": subject.public, "name": kind, "iat": 1}
        body["nats"] = {"type": kind, "version": 2, **claims}
        signed = b".".join(encode(json.dumps(part).encode()) for part in (header, body))
        return (signed + b"." + encode(self._pair.sign(signed))).decode()


def creds_text(jwt, key):
    return (
        f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{key.seed}\n------END USER NKEY SEED------\n"
    )


def operator_mode():
    """The server's configuration, and a user's JWT and key."""
    operator, user = Key(nkeys.PREFIX_BYTE_OPERATOR), Key()
    account, system = Key(nkeys.PREFIX_BYTE_ACCOUNT), Key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | {"conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    config = f"""
        operator: "{operator.vouch_for(operator, "operator")}"
        system_account: {system.public}
        resolver: MEMORY
        resolver_preload: {{
            {account.public}: "{operator.vouch_for(account, "account", limits=limits)}"
            {system.public}: "{operator.vouch_for(system, "account", limits=unlimited)}"
        }}
    """
    return config, account.vouch_for(user, "user", **unlimited), user
