from mqops.cli.gateway import run
from tests.commands import in_process


def mq_gateway(*args):
    return in_process(run, *args)
