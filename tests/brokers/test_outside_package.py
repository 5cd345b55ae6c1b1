"""A broker from another package, really installed, and used by real processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import as_process, executable

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outside")
    # A build leaves files beside its source.
    source = shutil.copytree(Path(__file__).with_name("files_plugin"), directory / "source")
    offline = ["--offline", "--no-index", "--no-cache", "--no-deps", "--no-build-isolation"]
    where = ["--python", sys.executable, "--target", directory / "site"]
    subprocess.run([executable("uv"), "pip", "install", *offline, *where, source], check=True)
    yield directory / "site"
    shutil.rmtree(directory)


@pytest.fixture(autouse=True)
def installed(site_packages, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site_packages), prepend=os.pathsep)


def mqgov(*args):
    return as_process("mqgov", "-o", "json", *args)


def test_a_write_on_it_is_governed_and_audited(tmp_path):
    topic = tmp_path / "orders"
    topic.write_text("1700000000 7b7d\n1700000001 7b7d\n")
    assert mqgov("ctx", "set", "disk", "--backend", "files", "--directory", tmp_path).data
    delete = ["--context", "disk", "topic", "delete", "orders"]

    refused = mqgov(*delete)
    assert refused.status == 8
    assert refused.error["required"] == ["--yes", "--ticket", "--allow-topic-delete"]
    assert "with 2 messages" in mqgov(*delete, "--dry-run").data["summary"]
    assert topic.exists()

    assert mqgov(*delete, "--yes", "--ticket", "OPS-1", "--allow-topic-delete").data
    assert not topic.exists()
    events = mqgov("audit", "query", "--limit", 0).data["events"]
    deletions = [(e["status"], "dryRun" in e) for e in events if e["action"] == "topic delete"]
    assert deletions == [
        ("denied", False),
        ("success", True),
        ("started", False),
        ("success", False),
    ]
    assert mqgov("audit", "verify").status == 0

    domain = mqgov("--context", "disk", "capabilities").data["domain"]
    assert (domain["backend"]["name"], "files" in domain["backends"]) == ("files", True)
    assert mqgov("--context", "disk", "doctor").data["ok"]


def test_the_contract_suite_passes_on_it(tmp_path):
    plugin = ["--backend", "files", "--driver", "mqops_files.driver"]
    tidy = ["-p", "no:cacheprovider", "--basetemp", tmp_path / "pytest"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/contract", *plugin, *tidy],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 15
