import json

from hypothesis import given
from hypothesis import strategies as st

from mqops.support import documents
from mqops.support.yaml_comments import with_comments_of

OLD = """\
# Ours. Ask before editing.
current: prod  # mostly
contexts:
  # Pays the bills
  prod:
    url: "http://a/#no comment"  # behind the VPN
    note: |
      # text, not a comment
    protected: false  # until the migration
    protected_topics: [a, b]  # money
    # timeout: 5s
  # Gone soon
  old:
    url: x  # broken
servers:
  - name: first  # one
    # quick
    port: 1
  - name: second  # two
# The end
"""
NEW = """\
# Ours. Ask before editing.
version: 1
current: dev  # mostly
contexts:
  # Pays the bills
  # until the migration
  prod:
    url: http://a/#no comment  # behind the VPN
    note: changed
    protectedTopics:  # money
    # timeout: 5s
    - a
servers:
- name: second  # two
- name: first  # one
  # quick
  port: 2
# The end
"""


def test_comments_follow_their_keys():
    bare = documents.dump(documents.parse(NEW, "new"))
    assert with_comments_of(OLD, bare) == NEW
    assert with_comments_of(NEW, bare) == NEW


def test_json_with_an_escaped_emoji_and_a_hash_has_no_comments():
    assert with_comments_of(json.dumps({"note": "team #1 😀"}), "key: 1\n") == "key: 1\n"


def test_a_file_of_comments_alone_keeps_them():
    assert with_comments_of("# a\n\n# b", "key: 1\n") == "key: 1\n# a\n# b\n"


keys = st.sampled_from(["current", "contexts", "prod", "url", "note", "name", "servers"])
texts = st.text("a #:\n'\"-\u2028\x85😀", max_size=8) | st.just("long words " * 20)
values = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(keys, inner))


@given(st.dictionaries(keys, values))
def test_comments_never_change_a_value(document):
    commented = with_comments_of(OLD, documents.dump(document))
    assert documents.parse(commented, "new") == documents.parse(documents.dump(document), "bare")


def test_a_removed_block_leaves_the_next_one_its_own_comment():
    old = "# Ours\n---\nall:\n  # Money\n  prod:\n    a: 1\n  # Toys\n  dev:\n    a: 2\t# two\n"
    new = documents.dump({"all": {"dev": {"a": 2}}})
    assert with_comments_of(old, new) == ("# Ours\nall:\n  # Toys\n  dev:\n    a: 2  # two\n")
