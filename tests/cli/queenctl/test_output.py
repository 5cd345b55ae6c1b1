import json

import pytest
import yaml

from mqops import __version__
from mqops.cli.queenctl import PROGRAM
from mqops.cli.queenctl.formats import for_terminal
from tests.brokers.queen.stand_in import stand_in
from tests.cli.queenctl.running import data, fails, ok

ROWS = [
    {"trace_name": "a\x1b[2J\nb", "trace_count": 10**20},
    {"trace_name": "é", "last_seen": None},
]
BODY = json.dumps({"trace_names": ROWS, "total": 2}, indent=1)


@pytest.fixture(autouse=True)
def _server(monkeypatch):
    routes = {"GET /traces/names": BODY.encode(), "GET /consumer-groups/lagging": [{"n": 1}]}
    routes |= {"GET /consumer-groups": [], "GET /resources/queues": {"queues": []}}
    with stand_in(routes) as server:
        monkeypatch.setenv("QUEEN_SERVER", server.url)
        yield


def names(*flags):
    return ok("traces", "names", *flags)


def test_a_list_prints_its_rows_and_raw_its_bytes():
    assert json.loads(names()) == yaml.safe_load(names("-o", "YAML")) == ROWS
    assert list(map(json.loads, names("-o=jsonl").splitlines())) == ROWS
    assert names("--output", "raw") == BODY + "\n"


def test_a_table_keeps_each_row_on_one_line():
    head, *rows = names("-o", "table").splitlines()
    assert head.split() == ["NAME", "EVENTS", "FIRST", "LAST"]
    assert [row.split() for row in rows] == [
        [r"a\x1b[2J\nb", str(10**20), "-", "-"],
        ["é", "-", "-", "-"],
    ]
    assert names("-o", "table", "--no-headers").splitlines() == rows


@pytest.mark.parametrize(
    ("flags", "variables", "colored"),
    [
        ("", {}, False),
        ("--color", {"NO_COLOR": "1"}, True),
        ("--color --no-color", {}, False),
        ("", {"CLICOLOR_FORCE": "1"}, True),
        ("", {"CLICOLOR_FORCE": "1", "CLICOLOR": "0"}, False),
    ],
)
def test_color(monkeypatch, flags, variables, colored):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ("\x1b" in names("-o", "table", *flags.split())) == colored


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (".total", "2"),
        ("trace_names[1].trace_name", "é"),
        ("{.trace_names[1].trace_name}", "é"),
        (".absent", ""),
        (".trace_names[1].last_seen", ""),
    ],
)
def test_jsonpath(expression, text):
    assert names("-o", f"jsonpath={expression}") == text + "\n"


def test_jsonpath_finds_a_bare_list_under_data():
    assert ok("lag", "--min-seconds", 1, "-o", "json-path=.data[0].n") == "1\n"
    assert json.loads(names("-o", "jsonpath=.")) == json.loads(BODY)


@pytest.mark.parametrize(
    "output",
    ["xml", "jsonpath=", "jsonpath=.a[-1]", "jsonpath=.trace_names[2]", "jsonpath=.total.x"],
)
def test_a_bad_format(output):
    fails(1, "traces", "names", "-o", output)


def test_json_on_a_terminal_is_inert_and_still_json():
    text = json.dumps("\x9b2J\u202e", ensure_ascii=False)
    assert for_terminal(text).isascii()
    assert json.loads(for_terminal(text)) == json.loads(text)


@pytest.mark.parametrize(
    "line",
    [
        "kv get x",
        "timers list",
        "queue list --bogus",
        "queue list --limit -1",
        "pop",
        "pop q --conflation",
        "pop q --since yesterday",
        "pop q --timeout 5",
        "ack",
        "ack tx",
        "messages get Default tx",
        "messages list --status done",
        "dlq drain --queue= --yes",
        "dlq list --from end",
        "replay q --to end",
        "tx",
        "apply -f /absent/file",
        "completion",
        "completion csh",
        "docs --topic cli --llms",
        "config set-context x --server localhost:6632",
    ],
)
def test_bad_usage_exits_1(line):
    assert fails(1, *line.split()).startswith("queenctl: ")


def test_every_command_has_help_and_a_bare_group_shows_it():
    for context in PROGRAM.walk():
        assert "Usage: " in ok(*context.command_path.split()[1:], "--help")
    assert ok("queue") == ok("queue", "--help")


def test_version_docs_and_completion(monkeypatch):
    assert ok("version", "--short") == f"{__version__}\n"
    assert "server   unknown" in ok("version")
    assert "https://queenmq.com/start/quickstart/" in ok("docs")
    assert ok("docs", "--topic", "Concepts.html") == "https://queenmq.com/use/model/\n"
    assert (
        ok("docs", "--topic", "/reference/http/pop") == "https://queenmq.com/reference/http/pop/\n"
    )
    assert [line.rsplit("/")[-1] for line in ok("docs", "--llms", "-q").split()] == [
        "llms-brief.txt",
        "llms.txt",
    ]
    for shell in ("bash", "zsh", "fish", "powershell"):
        assert f"queenctl completion {shell}" in ok("completion", shell)
    ok("config", "set-context", "prod")
    monkeypatch.setenv("MQOPS_COMPLETE_LINE", "queenctl ping --context p")
    assert ok("completion", "bash") == "prod\n"
    monkeypatch.setenv("MQOPS_COMPLETE_LINE", "queenctl lag -o y")
    assert ok("completion", "bash") == "yaml\n"


def test_help_shows_defaults_and_no_bounds():
    text = ok("bench", "--help")
    assert "[default: 10000]" in text
    assert "<=" not in text


def test_a_data_plane_dry_run_prints_text_unless_asked_for_data():
    words = ["push", "q", "--partition-key", "k", "--dry-run"]
    text = '{"k":1}\n{"k":2}\n{"k":1}'
    assert ok(*words, stdin=text) == '[dry-run] would push 3 messages to 2 partitions of "q"\n'
    assert data(*words, stdin=text).items() >= {"count": 3, "partitions": 2}.items()
