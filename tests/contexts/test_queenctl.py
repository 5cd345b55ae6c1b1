from pathlib import Path

import pytest

from mqops.contexts import queenctl
from mqops.contexts.queenctl import QueenContext
from mqops.support.errors import MqopsError

SAMPLE = Path(__file__).parents[1] / "formats" / "samples" / "queenctl-config-v1.yaml"
CONTEXTS = {
    "prod": QueenContext("prod", "https://queen.internal:6632", "keychain://prod", protected=True),
    "local": QueenContext("local", "http://localhost:6632", insecure=True),
}


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.removeprefix("version: 1\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("token-ref", "tokenRef").replace("true", '"True"').encode(),
    ],
)
def test_the_sample_however_it_is_saved(tmp_path, saved):
    (tmp_path / "config").write_bytes(saved(SAMPLE.read_text()))
    config = queenctl.load(tmp_path / "config")
    assert (config.current, config.contexts) == ("prod", CONTEXTS)


def test_an_edit_keeps_the_format_comments_foreign_keys_and_a_link(tmp_path):
    real, link = tmp_path / "real.yaml", tmp_path / "link.yaml"
    text = SAMPLE.read_text() + "  note: mine  # to do\n# for the plugin\ntheme: dark\n"
    real.write_text(text)
    link.symlink_to(real)
    with queenctl.editing(link) as config:
        config.current = "local"
    assert real.read_text() == text.replace("context: prod", "context: local")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("version: 2\nnovelty: 1", "version 2"),
        ("contexts: [{name: a, protcted: true}]", "unknown key 'protcted'"),
        ("contexts: [{name: a, protected: maybe}]", "true or false"),
        ("contexts: [{name: a}, {name: a}]", "two contexts"),
        ("contexts: [{server: x}]", "no name"),
        ("contexts: {a: {}}", "must be a list"),
        ("[1]", "not a queenctl config"),
    ],
)
def test_a_broken_file_is_refused_and_left_alone(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(MqopsError, match=complaint), queenctl.editing(tmp_path / "config"):
        pass
    assert (tmp_path / "config").read_text() == text
