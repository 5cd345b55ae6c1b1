import contextlib
import itertools
import logging
from types import SimpleNamespace

import pytest

from tests.gateway.mqtt import site as layout
from tests.gateway.mqtt.device import Device
from tests.gateway.rig import Observer, gateway_thread
from tests.servers import nats

_serial = itertools.count(1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One nats-server, and two gateways in front of it."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            nats.serve(tmp_path_factory.mktemp("nats"), layout.NATS_CONFIG)
        )
        observer = stack.enter_context(Observer(server.url, **layout.ADMIN))
        settings = layout.settings(server.url)
        observer.provision(settings, **layout.STREAMS)
        gateways = [stack.enter_context(gateway_thread(settings)) for _ in range(2)]
        ports = [each.ports["mqtt"][0] for each in gateways]
        yield SimpleNamespace(url=server.url, nats=observer, ports=ports, gateways=gateways)


@pytest.fixture
def name():
    """A topic level, and client id, that no other test uses."""
    return f"t{next(_serial):04}"


@pytest.fixture
def dial():
    """Opens sockets that are closed when the test ends."""
    devices = []

    def open_socket(port, v5=True, **options):
        devices.append(Device(port, v5, **options))
        return devices[-1]

    yield open_socket
    for device in devices:
        device.cut()


@pytest.fixture
def connect(site, dial):
    """A connected client. `on` is which of the site's gateways, unless `port` names another."""

    def connected(client_id=None, v5=True, on=0, port=None, receive_buffer=None, **options):
        device = dial(port or site.ports[on], v5, receive_buffer=receive_buffer)
        client_id = f"c{next(_serial)}" if client_id is None else client_id
        assert device.connect(client_id, **options).code == 0
        return device

    return connected


@pytest.fixture
def gateway_with(site):
    """Starts one more gateway, with other settings."""
    with contextlib.ExitStack() as stack:

        def start(**changes):
            running = stack.enter_context(gateway_thread(layout.settings(site.url, **changes)))
            running.port = running.ports["mqtt"][0]
            return running

        yield start


@pytest.fixture(params=[False, True], ids=["3.1.1", "5"])
def v5(request):
    return request.param


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    yield
    errors = [each for each in caplog.get_records("call") if each.exc_info]
    assert not [each for each in errors if each.levelno >= logging.ERROR]
