"""Runs queenctl, and reads what it printed."""

import json
import re

from mqops.cli.queenctl import run
from tests.commands import in_process


def queenctl(*args, **options):
    return in_process(run, *args, **options)


def ok(*args, **options):
    result = queenctl(*args, **options)
    assert result.status == 0, result
    return result.out


def fails(status, *args, **options):
    result = queenctl(*args, **options)
    assert result.status == status, result
    assert result.err.count("queenctl: ") >= (status != 4), result
    return result.err


def data(*args, **options):
    return json.loads(ok(*args, "-o", "json", **options))


def lines(*args, **options):
    return [json.loads(line) for line in ok(*args, **options).splitlines()]


def table(*args):
    head, *rows = (re.split(" {2,}", line) for line in ok(*args, "-o", "wide").splitlines())
    return [dict(zip(head, row, strict=True)) for row in rows]


def ndjson(payloads):
    return "".join(json.dumps(payload) + "\n" for payload in payloads)
