import json
import shlex
import subprocess
import sys

import pytest

from mqops import __version__
from mqops.cli.mqgov import PROGRAM
from mqops.cli.mqgov.verb_command import VerbCommand
from tests.commands import as_process, mqgov


def test_every_verb_has_a_tier_and_examples_that_parse():
    for context in PROGRAM.walk():
        if hasattr(context.command, "commands"):
            continue
        assert isinstance(context.command, VerbCommand), context.command_path
        path = context.command_path.split()[1:]
        text = mqgov(*path, "--help").out
        assert ("Example:" in text, "Tier: " in text) == (True, True)
        first = context.command.example.replace("\\\n", " ").split("\n")[0]
        words = shlex.split(first[first.index("mqgov ") :].split(" >")[0].rstrip(")"))
        assert list(PROGRAM.parse(words[1:]).path) == path


@pytest.mark.parametrize(
    "line",
    [
        "-o json --yes topic purge orders --dry-run",
        "topic --plan --output=json purge --yes=true orders",
        "topic purge -ojson --yes --dry-run=false --dry-run -- orders",
        "topic purge orders -o=json --yes --plan=1",
    ],
)
def test_global_flags_stand_anywhere_in_any_spelling(line):
    parsed = PROGRAM.parse(line.split())
    assert (parsed.path, parsed.context.params["topic"]) == (("topic", "purge"), "orders")
    assert [parsed.flags[name] for name in ("output", "yes", "dry_run")] == ["json", True, True]


def test_a_value_that_looks_like_a_flag_stays_a_value():
    parsed = PROGRAM.parse(["message", "produce", "t", "--body", "--yes", "--key", "--help"])
    assert (parsed.flags["yes"], parsed.help, parsed.context.params["body"]) == (
        False,
        None,
        "--yes",
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("topic", "needs a command"),
        ("topic lst", "Did you mean 'list'"),
        ("topic describe", "Missing argument"),
        ("topic list --dry", "No such option"),
        ("topic list --yes=maybe", "true or false"),
        ("topic list --timeout 5", "--timeout: '5' is not a duration"),
        ("topic list --context=", "--context is empty"),
        ("topic list --plan-out x", "not a governed write"),
    ],
)
def test_a_usage_error_is_json_when_json_was_asked_for(line, words):
    result = mqgov(*line.split(), "-o", "json")
    assert (result.status, result.out, result.error["code"]) == (1, "", "USAGE_ERROR")
    assert words in result.error["message"] + result.error["suggestion"]


def test_version_in_each_form():
    assert as_process("mqgov-cli", "--version").out == f"mqgov-cli version {__version__}\n"
    assert mqgov("version", "-o", "plain").out == f"{__version__}\n"
    assert mqgov("version", "-o", "json").data["version"] == __version__


def test_capabilities_needs_neither_a_broker_nor_a_context():
    domain = mqgov("capabilities", "-o", "json").data["domain"]
    purge = next(
        row for row in domain["commands"] if (row["noun"], row["verb"]) == ("topic", "purge")
    )
    assert (purge["risk"], purge["allowFlag"]) == ("R3", "allow-topic-purge")
    mqgov("ctx", "set", "down", "--backend", "nats", "--servers", "127.0.0.1:1")
    backend = mqgov("capabilities", "--context", "down", "-o", "json").data["domain"]["backend"]
    assert (backend["supportsOffsets"], backend["supportsAcl"]) == (True, False)
    assert mqgov("topic", "list", "--backend", "fake").status == 12


@pytest.mark.parametrize("words", [["--help"], ["version"]])
def test_help_and_version_load_nothing_heavy(words):
    program = (
        "import json, sys; from mqops.cli.mqgov import run; "
        "from mqops.cli.common.console import Console; "
        f"run({words}, Console(sys.stdin, sys.stderr, sys.stderr)); "
        "print(json.dumps([*sys.modules]))"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    assert not {"msgspec", "yaml", "rich", "kafka", "urllib3", "ssl", "asyncio"} & set(loaded)
