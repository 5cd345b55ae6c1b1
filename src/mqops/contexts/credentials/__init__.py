"""The places where the secrets of contexts are kept."""

PLAIN = "plain-yaml"
KEYCHAIN = "keychain"
ENCRYPTED_FILE = "encrypted-file"
VAULT = "vault"
STORES = (KEYCHAIN, ENCRYPTED_FILE, VAULT)
PASSPHRASE_VARIABLE = "MQGOV_CREDENTIAL_PASSPHRASE"
