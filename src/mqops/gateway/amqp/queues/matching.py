"""Which messages a bind routes, and the subject patterns wide enough to catch them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from mqops.gateway.amqp.codec import addresses
from mqops.gateway.amqp.codec.fields import Table, decode_table
from mqops.gateway.amqp.queues.records import QueueBinding
from mqops.gateway.common.private_subjects import is_private, touches_queues
from mqops.gateway.common.topics import hidden_from_wildcards
from mqops.support import subjects

OWN_INBOX: Final = "inbox"  # the kind of bind, never stored, by which a client hears its replies

_ANY_WORDS: Final = "#"


def patterns(bind: QueueBinding) -> list[str]:
    """The subject patterns that catch all that a binding routes.

    There are none for one that reaches for private subjects: an earlier release stored those too.
    """
    return [] if reaches_private_subjects(bind) else _patterns(bind.exchange, bind.kind, bind.key)


def patterns_of(binds: Iterable[QueueBinding]) -> list[str]:
    return [pattern for bind in binds for pattern in patterns(bind)]


def reaches_private_subjects(bind: QueueBinding) -> bool:
    """Whether a bind to plain subjects asks for replies, or for what other queues hold."""
    if bind.exchange not in ("", addresses.BRIDGE) or bind.kind == OWN_INBOX:
        return False
    widest = _patterns(bind.exchange, bind.kind, bind.key)[-1]
    return is_private(widest) or (widest.startswith("amqp.") and touches_queues(widest))


@lru_cache(maxsize=4096)
def _patterns(exchange: str, kind: str, key: str) -> list[str]:
    if kind in ("subject", OWN_INBOX):
        return [key]
    prefix = addresses.exchange_prefix(exchange)
    if kind == "direct":
        return [addresses.subject_for(exchange, key)]
    if kind != "topic":
        return [prefix + ">"]
    tokens = _tokens(key)
    if _ANY_WORDS not in tokens:
        return [prefix + ".".join(tokens)]
    fixed = tokens[: tokens.index(_ANY_WORDS)]
    below = prefix + ".".join([*fixed, ">"])
    may_end_here = fixed and set(tokens[len(fixed) :]) == {_ANY_WORDS}
    return [prefix + ".".join(fixed), below] if may_end_here else [below]


def routes(bind: QueueBinding, subject: str, headers: Table) -> bool:
    by_subject = routes_subject(bind, subject)
    return by_subject and (bind.kind != "headers" or routes_headers(bind, headers))


def routes_subject(bind: QueueBinding, subject: str) -> bool:
    """Whether the bind takes this subject. A headers bind also needs `routes_headers`."""
    if bind.kind == OWN_INBOX:
        return subject == bind.key
    if bind.kind == "subject":
        return not _hides(bind.key, subject) and subjects.covers(bind.key, subject)
    prefix = addresses.exchange_prefix(bind.exchange)
    if not subject.startswith(prefix) or (not prefix and _hides(bind.key, subject)):
        return False
    if bind.kind == "direct":
        return subject == patterns(bind)[0]
    if bind.kind != "topic":
        return True
    key = subject[len(prefix) :]
    words = [] if key == "/" else key.split(".")
    return _topic_matches(_tokens(bind.key) if bind.key else [], words)


def routes_headers(bind: QueueBinding, headers: Table) -> bool:
    wanted = decode_table(bind.arguments)
    mode = str(wanted.pop("x-match", "all"))
    results = [
        name in headers and (value is None or headers[name] == value)
        for name, value in wanted.items()
        if mode.endswith("-with-x") or not name.startswith("x-")
    ]
    return any(results) if mode.startswith("any") else all(results)


def _hides(pattern: str, subject: str) -> bool:
    """Whether a bind to plain subjects must pass this one by, though its pattern matches."""
    hidden = hidden_from_wildcards(subject) or subject.startswith("amqp.")
    return is_private(subject) or (hidden and pattern.partition(".")[0] in ("*", ">", _ANY_WORDS))


def _tokens(key: str) -> list[str]:
    return [each if each in ("*", _ANY_WORDS) else addresses.token(each) for each in key.split(".")]


def _topic_matches(pattern: list[str], words: list[str]) -> bool:
    """Match a routing key against a topic binding, in which `#` may stand anywhere.

    It steps back only to the latest `#`, so that many of them cannot make this exponential.
    """
    at = word = 0
    retry: tuple[int, int] | None = None
    while word < len(words):
        if at < len(pattern) and pattern[at] == _ANY_WORDS:
            at += 1
            retry = at, word + 1
        elif at < len(pattern) and pattern[at] in ("*", words[word]):
            at += 1
            word += 1
        elif retry is None:
            return False
        else:
            at, word = retry
            retry = at, word + 1
    return all(each == _ANY_WORDS for each in pattern[at:])
