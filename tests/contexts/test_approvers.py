"""What is accepted as a list of approvers is what ssh-keygen then accepts a signature by."""

import pytest

from mqops.governance import signatures
from mqops.support.errors import AuthorizationError
from tests.approvers import make_key
from tests.commands import mqgov_json
from tests.contexts.support import saved

pytestmark = pytest.mark.broker("system")

WHO = "approver@example.com"
NATS = ("--backend", "nats", "--servers", "127.0.0.1:1")


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    key = make_key(tmp_path_factory.mktemp("keys"), "approver")
    return key.with_suffix(".pub").read_text(), signatures.sign(b"plan", key)


def approver(signed, text):
    return signatures.approver_of(b"plan", signed[1], text, [])


def require(tmp_path, text, *flags):
    (tmp_path / "signers").write_text(text)
    return mqgov_json("ctx", "set", "prod", *NATS, "--approvers", tmp_path / "signers", *flags)


@pytest.mark.parametrize(
    "start",
    [
        WHO,
        f'"{WHO},second@example.com"',
        "*@example.com",
        f'{WHO} namespaces="git,mqgov-plan@mqops"',
        f'{WHO}\tNAMESPACES="mqgov-*"',
        f'{WHO} valid-after="20200101",valid-before="209901011200Z"',
    ],
)
def test_a_line_that_can_sign_is_enough(signed, tmp_path, start):
    text = f'other@example.com namespaces="git" {signed[0]}{start} {signed[0]}'
    assert approver(signed, text)
    assert require(tmp_path, text, "--require-approval", "R3").status == 0


@pytest.mark.parametrize(
    ("start", "reason"),
    [
        (f'{WHO} namespaces="git"', "may sign only for 'git'"),
        (f'{WHO} namespaces="git, mqgov-plan@mqops"', "may sign only for"),
        (f'{WHO} namespaces="*,!mqgov-*"', "may sign only for"),
        (f'{WHO} namespaces=""', "may sign only for"),
        (f'{WHO} valid-before="20200101Z"', "expired at 2020-01-01"),
        (f'{WHO} valid-after="20990101120000Z"', "not valid until 2099-01-01"),
        (f'{WHO} valid-before="2099-01-01"', "options"),
        (f"{WHO} namespaces=mqgov-plan@mqops", "options"),
        (f"{WHO} no-touch-required", "options"),
        ("Dana Approver", "options"),
        (f"!{WHO}", "names nobody"),
    ],
)
def test_signatures_are_not_required_of_those_who_cannot_give_them(signed, tmp_path, start, reason):
    text = f"{start} {signed[0]}"
    with pytest.raises(AuthorizationError):
        approver(signed, text)
    assert reason in require(tmp_path, text, "--require-approval", "R3").error["cause"]
    assert mqgov_json("ctx", "list").data["items"] == []


def test_the_requirement_is_refused_when_it_comes_later(signed, tmp_path):
    text = f'{WHO} namespaces="git" {signed[0]}'
    assert require(tmp_path, text).status == 0
    approvals = ("--yes", "--ticket", "OPS-1", "--allow-context-change")
    later = mqgov_json("ctx", "set", "prod", "--keep", "--require-approval", "R3", *approvals)
    assert "none of the approvers" in later.error["message"]
    assert "requireApproval" not in saved("prod")
    with pytest.raises(AuthorizationError, match="may not sign for"):
        approver(signed, text)
