import re
import shlex
import stat

import pytest
import yaml

from mqops.agent.skill import AGENTS, skill_text
from mqops.cli.mqgov import PROGRAM
from mqops.governance.risk import describe_risk
from mqops.operations import catalog
from tests.commands import mqgov, mqgov_json
from tests.contexts.support import set_context
from tests.servers import toolchains


def examples(language):
    blocks = re.findall(rf"```{language}\n(.*?)```", skill_text(), re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_gets_the_skill_in_its_own_directory(agent, home):
    directory = home / f".{agent}" / "skills" / "mqgov-cli"
    assert mqgov_json("install", agent.upper(), "--skills").data["path"] == str(directory)
    header = yaml.safe_load((directory / "SKILL.md").read_text().split("---\n")[1])
    assert (header["name"], list(header)) == ("mqgov-cli", ["name", "description", "allowed-tools"])
    assert (directory / ".installed-by").read_text().startswith("installed-by: mqgov-cli ")
    assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}


def test_any_other_word_is_a_directory(tmp_path):
    skill = tmp_path / "mqgov-cli" / "SKILL.md"
    assert mqgov("install", tmp_path).status == 1
    assert mqgov("install", tmp_path, "--skills", "--dry-run").status == 0
    assert not skill.parent.exists()
    skill.parent.mkdir()
    skill.write_text("an older one")
    assert mqgov("install", tmp_path, "--skills").status == 0
    assert skill.read_text() == skill_text()
    assert mqgov("install", skill, "--skills").status == 6


def test_the_table_has_every_governed_command_at_its_tier_and_no_other():
    rows = re.findall(r"^\| (.*) \| (R\d .*) \|$", skill_text(), re.MULTILINE)
    listed = {name: risk for names, risk in rows for name in re.findall(r"`(\w.*?)`", names)}
    commands = {context.command_path.removeprefix("mqgov ") for context in PROGRAM.walk()}
    actions = catalog.audited_actions()
    assert listed == {each.name: describe_risk(each) for each in actions if each.name in commands}


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    mqgov("sandbox", "stop")


def test_the_examples_run_and_the_agent_alone_can_apply_nothing(sandbox):
    for words in examples("sh"):
        result = mqgov(*words)
        assert result.status == 0, (words, result)
    assert mqgov(*examples("text")[-1]).status == 8


@pytest.mark.broker("system")
def test_the_signed_flow_runs_as_taught(sandbox, home):
    key = home / ".ssh" / "id_ed25519"
    key.parent.mkdir()
    toolchains.run([toolchains.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key])
    (home / "signers").write_text(f"approver@example.com {key.with_suffix('.pub').read_text()}")
    assert mqgov("ctx", "test", "sandbox").status == 0
    url = mqgov_json("sandbox", "status").data["url"]
    set_context("guard", "--backend", "nats", "--servers", url, "--approvers", home / "signers")
    for words in (*examples("sh")[-3:], *examples("text")):
        result = mqgov(*words, stdin="y\n", terminal=True)
        assert result.status == 0, (words, result)
    assert (
        mqgov_json("--context", "sandbox", "group", "lag", "billing", "orders").data["total"] == 0
    )
