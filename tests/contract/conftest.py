"""Runs each test on every backend that implements the commands which the test `needs`."""

import functools
import importlib
from pathlib import Path

import pytest

from mqops.brokers.backend import Connection
from mqops.brokers.registry import backend_spec
from mqops.operations.cluster.capabilities import capabilities_of
from tests.contract.harness import Broker

NAMES = sorted(path.stem for path in (Path(__file__).parent / "drivers").glob("[a-z]*.py"))


def driver_class(name):
    return importlib.import_module(f"tests.contract.drivers.{name}").DRIVER


@functools.cache
def commands_of(name):
    spec = backend_spec(name)
    commands = capabilities_of(spec.build(Connection(spec.example))).commands
    absent = driver_class(name).unconfigured
    return frozenset(command for command in commands if command.split()[0] not in absent)


def pytest_generate_tests(metafunc):
    if "backend" not in metafunc.fixturenames:
        return
    marks = list(metafunc.definition.iter_markers("needs"))
    wanted = {command for mark in marks for command in mark.args}
    conditions = [mark.kwargs["where"] for mark in marks if "where" in mark.kwargs]
    cases = []
    for name in NAMES:
        driver = driver_class(name)
        if wanted <= commands_of(name) and all(holds(driver) for holds in conditions):
            suite = [pytest.mark.broker(driver.suite)] if driver.suite else []
            cases.append(pytest.param(name, marks=suite))
    assert cases, f"no backend can run {metafunc.definition.name}"
    metafunc.parametrize("backend", cases)


@pytest.fixture(scope="session")
def drivers():
    opened = {}
    yield opened
    for driver in opened.values():
        driver.close()


@pytest.fixture
def broker(backend, request, monkeypatch):
    # In this order, so that a driver closes before its server stops.
    server, drivers = map(request.getfixturevalue, (f"{backend}_server", "drivers"))
    if backend not in drivers:
        drivers[backend] = driver_class(backend)(server)
    for name, value in drivers[backend].variables.items():
        monkeypatch.setenv(name, value)
    broker = Broker(backend, drivers[backend], commands_of(backend))
    broker.add_context("test", "--reveal-policy", "on")
    return broker
