"""YAML and JSON files that people write.

An error names the line and never quotes it, because the line may hold a password.
"""

from typing import Any

import yaml

from mqops.support.errors import LocalIOError
from mqops.support.yaml_text import INVISIBLE, Flaw, as_yaml, explain_refusal, find_flaw

MAX_DEPTH = 64
MAX_NODES = 1_000_000

Loader: type[yaml.SafeLoader] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Dumper: type[yaml.SafeDumper] = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_MERGE_TAG = "tag:yaml.org,2002:merge"


class _TextDatesLoader(Loader):  # type: ignore[misc, valid-type]
    """Leaves `2026-01-31` as text, for the reader of that key to interpret."""


_TextDatesLoader.add_constructor(
    "tag:yaml.org,2002:timestamp", lambda loader, node: loader.construct_scalar(node)
)


class _QuotingDumper(_Dumper):  # type: ignore[misc, valid-type]
    """Quotes text with an invisible character, which `parse` might refuse otherwise."""


_QuotingDumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, '"' if INVISIBLE.search(text) else None
    ),
)


def _malformed(source: str, line: int | None, problem: str) -> LocalIOError:
    where = source if line is None else f"{source}, line {line + 1}"
    return LocalIOError(
        f"{where}: {problem}",
        suggestion="Correct that line. YAML is indented with spaces, and a value that holds "
        "': ' or starts with a symbol needs quotes.",
    )


def _check_nesting(text: str, source: str) -> None:
    """Runs on events, because composing deep nesting would overflow the C stack."""
    depth = 0
    for event in yaml.parse(text, Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line if event.start_mark else None
            raise _malformed(source, line, f"nested over {MAX_DEPTH} levels deep")


def _check_nodes(root: yaml.Node, source: str) -> None:
    """Refuses a repeated key, and aliases that expand without bound."""
    pending = [root]
    for _ in range(MAX_NODES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending.extend(node.value)
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
                    if key.value in seen:
                        problem = f"the key {key.value!r} appears twice"
                        raise _malformed(source, key.start_mark.line, problem)
                    seen.add(key.value)
                pending.append(value)
        if len(pending) > MAX_NODES:
            break
    raise _malformed(source, None, f"it expands to over {MAX_NODES:,} values")


def _flawed(source: str, flaw: Flaw) -> LocalIOError:
    return LocalIOError(f"{source}, line {flaw.line}: {flaw.problem}", suggestion=flaw.fix)


def parse_all(written: str, source: str, *, stored: bool = False) -> list[Any]:
    """Every non-empty document of a YAML stream, or the one of a JSON file."""
    if flaw := find_flaw(written, stored=stored):
        raise _flawed(source, flaw)
    text = as_yaml(written)
    try:
        _check_nesting(text, source)
        loader = _TextDatesLoader(text)
        documents = []
        while loader.check_node():
            node = loader.get_node()
            _check_nodes(node, source)
            documents.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        if flaw := explain_refusal(written, error):
            raise _flawed(source, flaw) from None
        line = error.problem_mark.line if error.problem_mark else None
        constructing = isinstance(error, yaml.constructor.ConstructorError)
        problem = "unknown tag or unusable key" if constructing else str(error.problem)
        raise _malformed(source, line, f"not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(max(0, error.character))))
        problem = f"not valid YAML: it holds the control character U+{error.character:04X}"
        raise _malformed(source, line, problem) from None
    except (yaml.YAMLError, ValueError):
        raise _malformed(source, None, "not valid YAML: an unreadable character or value") from None
    return [document for document in documents if document is not None]


def parse(text: str, source: str, *, stored: bool = False) -> Any:
    """The one document in `text`, or None if it is empty. `stored` is for files that we write."""
    documents = parse_all(text, source, stored=stored)
    if len(documents) > 1:
        raise LocalIOError(
            f"{source} holds {len(documents)} YAML documents, and one is expected",
            suggestion="Remove the '---' lines between them and merge their keys.",
        )
    return documents[0] if documents else None


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_QuotingDumper, sort_keys=False, allow_unicode=True)
