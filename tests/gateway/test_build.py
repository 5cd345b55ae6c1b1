"""The wheel on a machine without a C compiler. `make test-compiled` covers the one with."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.broker("system")
def test_without_a_compiler_the_wheel_holds_the_plain_build(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)

    def python(*arguments, **variables):
        command, environment = [sys.executable, *arguments], os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )

    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    built = python("-c", build, CC=str(tmp_path / "no-compiler"), MQOPS_PURE_PYTHON="")
    assert "no-compiler" in built.stderr
    (wheel,) = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert "mqops/support/nats_protocol.py" in archive.namelist()
        archive.extractall(tmp_path / "site")
    version = python("-m", "mqops.cli.gateway", "--version", PYTHONPATH=str(tmp_path / "site"))
    assert "(plain Python build)" in version.stdout
