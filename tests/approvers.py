"""SSH keys, and contexts that demand their signatures."""

from tests.servers import toolchains


def make_key(directory, name):
    keygen = toolchains.program("ssh-keygen")
    toolchains.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", directory / name])
    return directory / name


def require_signatures(broker, directory, principals=("approver@example.com",)):
    """Returns a key that the context accepts under each of `principals`."""
    key = make_key(directory, "approver")
    public = key.with_suffix(".pub").read_text()
    (directory / "signers").write_text("".join(f"{name} {public}" for name in principals))
    policy = ["--approvers", directory / "signers", "--require-approval", "R3"]
    broker.guard(*policy, "--ticket-pattern", "^OPS-")
    return key
