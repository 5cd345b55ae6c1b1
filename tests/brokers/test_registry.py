import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from mqops.brokers import registry
from mqops.brokers.backend import ConnectionSettings
from tests.commands import mqgov, mqgov_json
from tests.contract.harness import APPROVED

SPEC = """
from mqops.brokers.backend import BackendSpec, Setting
SPEC = BackendSpec({name!r}, [Setting({setting})], lambda _: [], "absent_client:Backend", {{}})
"""
KAFKA = "ctx", "set", "k", "--backend", "kafka", "--brokers", "127.0.0.1:9"


def spec(name="acme", setting="'acmeUrl', '--acme-url', 'Where it is.'"):
    return SPEC.format(name=name, setting=setting)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves on the path what an installer would."""
    modules = set()

    def forget():
        registry._plugins.cache_clear()
        registry._load_plugin.cache_clear()
        for module in modules:
            sys.modules.pop(module, None)

    def install(source, name="acme", package="mqops-acme"):
        modules.add(module := package.replace("-", "_"))
        (tmp_path / f"{module}.py").write_text(source)
        (info := tmp_path / f"{module}-1.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[mqops.brokers]\n{name} = {module}:SPEC\n")
        monkeypatch.syspath_prepend(tmp_path)
        forget()

    yield install
    forget()


def test_each_built_in_backend_is_declared_and_builds():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = project["entry-points"][registry.ENTRY_POINT_GROUP]
    assert declared == {
        name: f"mqops.brokers.{name}.spec:SPEC" for name in registry.BUILT_IN_BACKENDS
    }
    for name in declared:
        found = registry.backend_spec(name)
        assert found.build(ConnectionSettings(found.example)).name == name


def test_help_and_built_in_backends_read_no_entry_points():
    lines = [["--help"], list(KAFKA), ["ctx", "list"], ["--context", "k", "topic", "list", "-h"]]
    script = f"""
import sys
from tests.commands import mqgov
assert [mqgov(*line).status for line in {lines}] == [0] * {len(lines)}
assert "importlib.metadata" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def test_ctx_set_takes_and_shows_the_flags_of_a_plugin(install):
    install(spec())
    assert "[acme] Where it is." in mqgov("ctx", "set", "--help").out
    assert mqgov("ctx", "set", "a", "--backend", "acme", "--acme-url", "here").status == 0
    assert mqgov("ctx", "set", "a", "--acme-url=there").status == 0
    assert "acmeUrl: there" in mqgov("ctx", "export", "a").out
    assert "takes no --acme-url" in mqgov(*KAFKA, "--acme-url", "here").err


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("acme", "import absent_client", "No module named 'absent_client'"),
        ("acme", "def", "SyntaxError"),
        ("acme", "SPEC = 1", "is not a BackendSpec"),
        ("acme", spec("other"), "has the name 'other'"),
        ("Acme", spec("Acme"), "lower-case"),
        ("acme", spec(setting="'protected', '--acme-url', ''"), "does not start with acme"),
        ("acme", spec(setting="'acmeUrl', 'acme url', ''"), "is not a flag"),
        ("acme", spec(setting="'acmeYes', '--yes', ''"), "another meaning"),
        ("acme", spec(setting="'acmeTls', '--tls', ''"), "another meaning"),
    ],
)
def test_a_broken_plugin_is_named_and_harms_no_other_backend(install, name, source, cause):
    install(source, name)
    for flags in ([], ["--acme-url", "here"]):
        error = mqgov_json("ctx", "set", "a", "--backend", name, *flags).error
        assert (error["code"], "mqops-acme" in error["message"]) == ("NOT_IMPLEMENTED", True)
        assert cause in error["cause"]
    assert mqgov(*KAFKA, "--tls").status == 0
    assert mqgov("ctx", "set", "--help").status == 0
    assert mqgov("--context", "k", "capabilities").status == 0


def test_a_plugin_that_breaks_later_leaves_the_file_of_contexts_usable(install):
    install(spec())
    guarded = "--backend", "acme", "--acme-url", "here", "--protected"
    assert mqgov("ctx", "set", "a", *guarded, *APPROVED).status == 0
    assert "from mqops-acme" in mqgov("--context", "a", "topic", "list").err
    install("raise RuntimeError('too old')")
    assert mqgov(*KAFKA).status == 0
    assert "too old" in mqgov("--context", "a", "topic", "list").err
    assert "too old" in mqgov("--context", "a", "doctor").out
    install(spec())
    assert "acmeUrl: here" in mqgov("ctx", "export", "a").out


def test_two_packages_with_one_name_are_both_named(install):
    install(spec())
    install(spec(), package="mqops-rival")
    assert "mqops-acme and mqops-rival" in mqgov("--backend", "acme", "topic", "list").err


def test_a_plugin_cannot_replace_a_built_in_backend(install):
    install(spec("kafka"), "kafka")
    assert mqgov(*KAFKA).status == 0
    for command in ("capabilities", "doctor"):
        assert "'kafka' from mqops-acme cannot be used" in mqgov(command).err
