"""YAML and JSON as people save them, through both of their readers."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.gateway.config.loader import parse_config
from mqops.gateway.config.settings import parse_settings
from mqops.support import documents
from mqops.support.errors import MqopsError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_is_read_as_json(value, indent, escaped):
    text = json.dumps({"a": value}, indent=indent, ensure_ascii=escaped)
    assert documents.parse(text, "file") == {"a": value}


def test_a_gateway_json_with_tabs_and_an_escaped_emoji():
    text = json.dumps({"mqtt": {}, "nats": {"user": "ops", "password": "p\t😀//"}}, indent="\t")
    assert parse_settings(text, "file", Path())["nats"]["password"].value == "p\t😀//"
    assert parse_config(text).mqtt


@given(st.text("a :#-\xa0\u200b\ufeff", max_size=6))
def test_what_we_write_is_read_back(text):
    document = {text: [text], "key": text}
    assert documents.parse(documents.dump(document), "file") == document


@pytest.mark.parametrize(
    ("text", "line", "named"),
    [
        ('{\n  // the broker\n  "id": "private"\n}', 2, "// comment"),
        ('{\n\t"id": "private", // ours\n\t"log": {}\n}', 2, "// comment"),
        ('/* ours */\n{"id": "private"}', 1, "/* comment"),
        ('{\n  "id": "private"\n  "log": {}\n}', 3, "not valid JSON: expecting ','"),
        ('{\n  "id":\xa0"private"\n}', 2, "no-break space (U+00A0)"),
        ("log:\n\xa0\xa0level: private", 2, "no-break space (U+00A0)"),
        ("log:\n  format: text\n  level:\xa0private", 3, "no-break space (U+00A0)"),
        ("id: private\xa0\nlog:", 1, "no-break space (U+00A0)"),
        ("id: private\xa0# ours", 1, "no-break space (U+00A0)"),
        ("id: a\nlist:\n-\u202fprivate", 3, "narrow no-break space (U+202F)"),
        ("id: a\n\u200blog: private", 2, "zero width space (U+200B)"),
        ("log:\n\tlevel: private", 2, "indented with a tab"),
        ("```yaml\nid: private\n```", 1, "Markdown"),
        ("id: é\nlog: private\x07", 2, "control character"),
    ],
)
def test_a_refusal_names_the_line_and_what_is_on_it(text, line, named):
    for read in (documents.parse, lambda *given: parse_settings(*given, Path())):
        with pytest.raises(MqopsError) as refusal:
            read(text, "file")
        message = str(refusal.value).replace(", line ", ":")
        assert message.startswith(f"file:{line}: ") and named in message
        assert "private" not in message


def test_a_flaw_is_named_in_a_document_that_follows_json():
    with pytest.raises(MqopsError, match=r"line 3: .* Markdown"):
        documents.parse('{"id": "a"}\n---\n```', "file")


def test_a_stored_value_keeps_a_no_break_space_at_either_end():
    text = "a: \xa0x\xa0\nb:\n- \xa0"
    assert documents.parse(text, "file", stored=True) == {"a": "\xa0x\xa0", "b": ["\xa0"]}
    with pytest.raises(MqopsError, match="no-break space"):
        documents.parse("a:\n\xa0\xa0b: x", "file", stored=True)


def test_within_a_value_or_a_comment_a_no_break_space_is_just_a_character():
    text = "#\xa0note\na: 10\xa0km #\xa0\nb: '\xa0'\nc: |\n  \xa0x\xa0\nd: {url: nats://h}"
    expected = {"a": "10\xa0km", "b": "\xa0", "c": "\xa0x\xa0\n", "d": {"url": "nats://h"}}
    assert documents.parse(text, "file") == expected


def test_nodes_come_from_bytes_with_their_lines_and_merged_keys():
    text = "a: &a {x: 1, y: 2}\r\nb:\r\n  y: 3\r\n  <<: *a\r\nc: {mqtt:, amqp:}"
    _, (_, merged), (_, bare) = documents.compose(text.encode("utf-16"), "file").value
    found = {key.value: (value.value, documents.line_of(key)) for key, value in merged.value}
    assert found == {"x": ("1", 1), "y": ("3", 3)}
    assert [value.tag for _, value in bare.value] == [documents.NULL_TAG] * 2


def test_a_repeated_key_comes_with_its_path_and_both_lines():
    with pytest.raises(documents.RepeatedKeyError) as refusal:
        documents.compose("a:\n- b: 1\n  b: 2", "file")
    assert (refusal.value.path, refusal.value.first_line, refusal.value.line) == ("a[0].b", 2, 3)


def test_aliases_that_multiply_are_refused():
    levels = [f"l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(9)]
    with pytest.raises(documents.DocumentError, match="expands to over"):
        documents.compose("\n".join(["l0: &l0 x", *levels]), "file")
