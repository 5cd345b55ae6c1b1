"""Finds the test servers: every module here with a `start(directory)` context manager.

`start` yields a SimpleNamespace of JSON values that say how to reach the server; its
`context_flags`, if any, are those of `mqgov ctx set`.
"""

import importlib
import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest


def server_names():
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in modules if re.search(r"^def start\(", path.read_text(), re.M)]


def start(name, directory):
    return importlib.import_module(f"tests.servers.{name}").start(Path(directory))


def reuse_variable(name):
    return f"MQOPS_TEST_{name.upper()}"


def _fixture(name):
    @pytest.fixture(scope="session", name=f"{name}_server")
    def server(tmp_path_factory):
        if state := os.environ.get(reuse_variable(name)):
            yield SimpleNamespace(**json.loads(Path(state).read_text()))
            return
        directory = tmp_path_factory.mktemp(name)
        with start(name, directory) as started:
            yield started
        shutil.rmtree(directory, ignore_errors=True)

    return server


def server_fixtures():
    return {f"{name}_server": _fixture(name) for name in server_names()}
