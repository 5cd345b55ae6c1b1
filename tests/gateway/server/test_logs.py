import json
import logging
import re

from mqops.gateway.server.logs import JsonFormatter, TextFormatter

FORGERY = 'x\n2026-01-01T00:00:00.000Z ERROR \x1b[2J\x9b"'


def record(message, **fields):
    return logging.makeLogRecord({"msg": message, "levelno": logging.WARNING, **fields})


def test_text_is_one_line_with_its_fields():
    line = TextFormatter().format(record("closed", client="a", reason="too slow", count=3))
    assert re.fullmatch(r'\S+\.\d{3}Z WARN  closed client=a reason="too slow" count=3', line)


def test_a_client_cannot_forge_a_line_or_drive_the_terminal():
    for formatter in (TextFormatter(), JsonFormatter()):
        assert formatter.format(record(FORGERY, client=FORGERY)).isprintable()


def test_json_keeps_the_types_of_fields():
    entry = json.loads(JsonFormatter().format(record("closed", client=FORGERY, count=3)))
    del entry["time"]
    assert entry == {"level": "WARN", "msg": "closed", "client": FORGERY, "count": 3}
