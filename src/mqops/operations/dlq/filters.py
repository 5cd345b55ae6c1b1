"""The flags and filters that choose some of the letters in a DLQ."""

import contextlib
import itertools
import re
import shlex
from dataclasses import dataclass
from typing import Annotated

from mqops.brokers.capabilities import DlqReader
from mqops.brokers.model import DeadLetter, Dlq
from mqops.engine.invocation import Invocation
from mqops.engine.verbs import Flag
from mqops.operations.shared import flags
from mqops.operations.shared.message_views import sha256
from mqops.operations.shared.reading import EVERYTHING
from mqops.support.errors import AuthError, NotSupportedError, UsageError

DlqName = Annotated[str, Flag("DLQ")]
SourceTopic = Annotated[str | None, Flag("--topic", "The topic that the letters came from.")]
SourceGroup = Annotated[
    str | None, Flag("--group", "The group or subscription that gave up on them.")
]
LetterKey = Annotated[str | None, flags.message_text("--key", "Only letters with this key.")]
DeadReason = Annotated[
    str | None,
    Flag("--dead-reason", "Only those with this reason in 'dlq peek'.", metavar="REASON"),
]

DEFAULT_SUMMARY_SIZE = 1000
# How far a peek reads in search of letters, and a redrive to count those that it leaves.
MAX_SCAN = 100_000
# RabbitMQ's, those of NATS, and the class names that Kafka's frameworks record.
_USUAL_REASON = re.compile(
    r"(?i:rejected|expired|maxlen|delivery_limit|max-deliveries|terminated)|\S+(Exception|Error)"
)


@dataclass(frozen=True)
class LetterFilter:
    """Chooses dead letters by reason and by key. None matches every letter."""

    reason: str | None = None
    key_sha256: str | None = None

    def __bool__(self) -> bool:
        return (self.reason, self.key_sha256) != (None, None)

    def __str__(self) -> str:
        """As the end of a sentence about letters."""
        reason = f" with the reason {self.reason}" if self.reason else ""
        return reason + (f" whose key hashes to {self.key_sha256}" if self.key_sha256 else "")

    def matches(self, letter: DeadLetter) -> bool:
        by_key = self.key_sha256 is None or self.key_sha256 == sha256(letter.message.key)
        return by_key and self.reason in (None, letter.reason)


def refuse_note_as_filter(invocation: Invocation, dlq: Dlq, wanted: LetterFilter) -> None:
    """Refuses a `--reason`, the audit log's note, that looks meant as `--dead-reason`."""
    note = invocation.options.reason
    if wanted.reason is not None or not note:
        return
    letters = invocation.cluster.use(DlqReader, "read dead letters").dead_letters(dlq, EVERYTHING)
    # Whoever may not read the letters has not taken the note from them.
    with contextlib.suppress(NotSupportedError, AuthError), contextlib.closing(letters):
        reasons = (letter.reason for letter in letters)
        peeked = set(itertools.islice(reasons, DEFAULT_SUMMARY_SIZE))
        alike = sorted(each for each in peeked if each and each.casefold() == note.casefold())
        could_select = alike or _USUAL_REASON.fullmatch(note)
        if could_select and any(each != note for each in itertools.chain(peeked, reasons)):
            reason = shlex.quote(alike[0] if alike else note)
            raise UsageError(
                f"--reason is a note for the audit log and selects nothing, but {note} is also "
                "a reason for which letters die, and not all of these have it",
                suggestion=f"To take just those, give --dead-reason {reason}. Otherwise, reword "
                "the note.",
            )


def whose_letters(dlq: Dlq) -> str:
    """Whose letters are meant, as the end of a sentence, where a DLQ is shared."""
    source = f" that came from {dlq.source}" if dlq.source else ""
    return source + (f" that {dlq.group} gave up on" if dlq.group else "")
