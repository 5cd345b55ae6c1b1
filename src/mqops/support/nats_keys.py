"""NATS user seeds and JWTs: finding them in a file's text, and signing a server's nonce."""

import base64
import re

from mqops.support.errors import AuthError

SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")
JWT = re.compile(r"\beyJ[\w-]+\.[\w-]+\.[\w-]+")


def sign(seed: str, nonce: str) -> tuple[str, str]:
    """The seed's public key, and its signature of the nonce."""
    import nkeys

    try:
        pair = nkeys.from_seed(bytearray(seed.encode()))
        signature = base64.urlsafe_b64encode(pair.sign(nonce.encode()))
        return pair.public_key.decode(), signature.decode().rstrip("=")
    except (nkeys.NkeysError, ValueError) as error:
        raise AuthError(
            "the nkey seed is malformed", suggestion="Give a user seed, which starts with SU."
        ) from error
