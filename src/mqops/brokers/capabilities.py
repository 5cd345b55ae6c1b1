"""One small protocol for each thing that a broker may be able to do.

A backend supports what its parts implement. For all of them:

- Only a method marked `@writes` changes anything on the broker. It returns once the broker has
  agreed, and raises PartialFailureError when only a part of the work is known to be done.
- A name is literal. A missing object is NotFoundError, and is never created by asking for it.
- A node that does not answer is an error, never a shorter list or a smaller count.
- `check_*` and `preview_*` put what the broker would refuse into `Advice`. A request that makes no
  sense on this broker is UsageError; one that this kind of topic cannot serve is NotSupportedError.
- `exact` asks for a count by reading, whatever it costs. Without it, a backend still reads when
  that is cheap, and otherwise says how accurate its answer is.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar, runtime_checkable

from mqops.brokers import model
from mqops.brokers.features import FeaturesInUse, FeatureTable
from mqops.brokers.model import Advice, Count, Message, PartitionId, Span, Topic

_Method = TypeVar("_Method", bound=Callable[..., object])
WRITING_METHODS: set[str] = set()
COUNTING_METHODS: set[str] = set()


def writes(method: _Method) -> _Method:
    """Marks a method that only an authorized, audited write may call."""
    WRITING_METHODS.add(method.__name__)
    return method


def counts(method: _Method) -> _Method:
    """Marks a method whose result holds counts, which an unknown feature makes inexact.

    Its first argument is the topic or the DLQ; or else a group, and then the topic.
    """
    COUNTING_METHODS.add(method.__name__)
    return method


@runtime_checkable
class FeatureReader(Protocol):
    """Says what a topic or a group uses. A missing right makes a feature hidden, not an error."""

    features: FeatureTable

    def topic_features(self, topic: str) -> FeaturesInUse: ...

    def group_features(self, group: str, topic: str) -> FeaturesInUse: ...


@runtime_checkable
class TopicReader(Protocol):
    def list_topics(self) -> list[Topic]: ...

    def describe_topic(self, name: str) -> Topic: ...

    def canonical_name(self, name: str) -> str:
        """The one spelling that policy matches on. No I/O: the topic need not exist."""

    def is_internal(self, name: str) -> bool:
        """Whether the broker keeps that name for itself. No I/O."""


@runtime_checkable
class TopicCreator(Protocol):
    def check_create(self, spec: model.TopicSpec) -> Advice: ...

    @writes
    def create_topic(self, spec: model.TopicSpec) -> None:
        """Returns once a describe finds it."""


@runtime_checkable
class TopicTemplate(Protocol):
    """For a topic that its partition count and its overridden settings do not describe."""

    def spec_of(self, topic: Topic) -> model.TopicSpec:
        """What creates it again after a deletion, so that it takes its backup."""


@runtime_checkable
class TopicDeleter(Protocol):
    def check_delete(self, topic: Topic) -> Advice: ...

    @writes
    def delete_topic(self, topic: Topic) -> None:
        """Returns once a describe no longer finds it."""


@runtime_checkable
class HeldBackCounter(Protocol):
    """For a broker that keeps some of a topic's messages outside its partitions."""

    def held_back(self, topic: Topic, exact: bool) -> Mapping[str, Count]:
        """What a deletion takes beside what is counted, by words such as `waiting for a time`."""


@runtime_checkable
class PartitionGrower(Protocol):
    def check_grow(self, topic: Topic, total: int) -> Advice: ...

    @writes
    def grow_partitions(self, topic: Topic, total: int) -> None: ...


@runtime_checkable
class TopicConfigurer(Protocol):
    """In `changes`, None unsets a setting. Settings that are not named stay as they are."""

    def topic_config(self, topic: Topic) -> list[model.ConfigEntry]: ...

    @counts
    def preview_config(
        self, topic: Topic, changes: Mapping[str, str | None], exact: bool
    ) -> model.ConfigPreview: ...

    @writes
    def alter_config(self, topic: Topic, changes: Mapping[str, str | None]) -> None: ...


@runtime_checkable
class Purger(Protocol):
    @counts
    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> model.PurgePreview:
        """Each span begins at its partition's start. `spans` is None for a queue."""

    @writes
    @counts
    def purge(self, topic: Topic, cuts: Sequence[model.Cut]) -> model.Purged: ...


@runtime_checkable
class LogReader(Protocol):
    """Reads topics that have `partitions`, and sees committed messages only."""

    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        """Each partition's first offset at or after `moment`; its end, if there is none."""

    @counts
    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        """One count for each span, in order."""

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        """Streams in bounded memory, in order within a partition, and ends without waiting."""


@runtime_checkable
class OffsetNotation(Protocol):
    """For a broker whose positions are not plain numbers, and are packed into our offsets."""

    def show_offset(self, offset: int) -> tuple[int, str]:
        """The number that JSON shows as the offset, and the broker's whole notation."""

    def parse_offset(self, text: str) -> int: ...


@runtime_checkable
class Scanner(Protocol):
    """A faster `read` for searches."""

    def scan(
        self, topic: Topic, spans: Sequence[Span], needle: bytes
    ) -> Generator[model.Chunk, None, None]:
        """Candidates include every message with `needle` in its key, a header or its body."""


@runtime_checkable
class BatchCopier(Protocol):
    """A faster mirror between two brokers with the same `batch_format`."""

    batch_format: str

    def read_batches(
        self, topic: Topic, spans: Sequence[Span]
    ) -> Generator[model.RawBatch, None, None]:
        """Exactly the messages that `read` gives."""

    @writes
    def write_batches(
        self, topic: Topic, batches: Iterable[model.RawBatch]
    ) -> Generator[model.RawBatch, None, None]:
        """Sends each to the partition of the same id, and yields it once it is stored."""


@runtime_checkable
class QueueBrowser(Protocol):
    """Reads queues that have no `partitions`, from the head."""

    def check_browse(self, topic: Topic) -> None:
        """NotSupportedError if reading could lose a message."""

    def browse(self, topic: Topic, limit: int) -> Generator[Message, None, None]:
        """Numbers them from offset 0. Refuses what `check_browse` does."""

    @writes
    def remove_head(self, topic: Topic, is_next: Callable[[Message], bool], limit: int) -> int:
        """Removes messages from the head for as long as `is_next` says so; returns how many."""


@runtime_checkable
class Producer(Protocol):
    def check_message(self, topic: Topic, message: Message) -> Advice:
        """Blockers say why it cannot be sent, warnings what of it would not survive.

        No I/O for each message, and no content in the sentences: they are gathered into a set.
        """

    @writes
    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[model.Receipt]:
        """Stores them in order, and never resends one that may have landed."""


@runtime_checkable
class AttributeKeeper(Protocol):
    """For a producer that stores some of a message's `attributes`. A preview names the rest."""

    def kept_attributes(self, topic: Topic) -> Collection[str]:
        """By the words of `Attributes.names`."""


@runtime_checkable
class CopyTarget(Protocol):
    def room_for(self, topic: Topic, copies: Sequence[Message]) -> model.Room:
        """Asks the broker afresh. A limit that cannot be seen is a hazard."""


@runtime_checkable
class BackupChecker(Protocol):
    def stored_in(self, topic: Topic, spans: Sequence[Span] | None) -> model.Stored | None:
        """A figure that reading does not give. None where the broker has no comparable one.

        `spans` is None for all of a queue, with what is unacknowledged or held back.
        """

    def check_restore(self, topic: Topic, message: Message) -> Advice:
        """As `Producer.check_message`, but only for what the message holds, whoever restores it."""


@runtime_checkable
class OriginalReader(Protocol):
    """For a broker that gives a message unaltered only to a consumer. A backup reads this way."""

    @writes
    def read_originals(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        """As `LogReader.read`, for spans that begin at their partitions' starts."""

    @writes
    def original_letters(
        self, dlq: Topic, letters: Iterable[Message]
    ) -> Generator[Message, None, None]:
        """The same letters, with what `DlqReader.dead_letters` may have rounded put right."""


@runtime_checkable
class GroupReader(Protocol):
    def list_groups(self) -> list[model.Group]:
        """Where a group belongs to one topic, the same name may come up several times."""

    def describe_group(self, name: str, topic: Topic | None) -> model.Group:
        """Without `topic`, everything that goes by this name."""

    def groups_of(self, topic: Topic) -> list[str]: ...

    @counts
    def progress(self, group: str, topic: Topic, exact: bool) -> list[model.Progress]:
        """One row for each partition. NotFoundError if the group does not exist."""


@runtime_checkable
class GroupResetter(Protocol):
    @counts
    def preview_reset(
        self, group: str, topic: Topic, seeks: Sequence[model.Seek], exact: bool
    ) -> model.ResetPreview:
        """One move for each seek, counted even where the advice has blockers."""

    @writes
    def reset(self, group: str, topic: Topic, seeks: Sequence[model.Seek]) -> None: ...


@runtime_checkable
class GroupManager(Protocol):
    # Whether a group lives inside one topic, so that one name can mean several groups.
    groups_belong_to_topics: bool

    def check_create_group(self, name: str, topic: Topic | None) -> Advice:
        """UsageError if this broker needs a topic and there is none."""

    @writes
    def create_group(
        self, name: str, topic: Topic | None, seeks: Sequence[model.Seek], definition: str | None
    ) -> None:
        """To restore a group that read several topics, it is called once for each."""

    def check_delete_group(self, group: model.Group, topic: Topic | None) -> Advice: ...

    @writes
    def delete_group(self, name: str, topic: Topic | None) -> None:
        """With `topic`, only what the group has on that topic."""


@runtime_checkable
class DlqLister(Protocol):
    def list_dlqs(self) -> list[model.DlqListing]: ...


@runtime_checkable
class DlqReader(Protocol):
    """Sees only the letters that no redrive has moved yet."""

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> model.Dlq: ...

    @counts
    def count_dead_letters(self, dlq: model.Dlq, exact: bool) -> dict[PartitionId, Count]: ...

    def dead_letters(self, dlq: model.Dlq, limit: int) -> Generator[model.DeadLetter, None, None]:
        """At most `limit`, oldest first within a partition."""


@dataclass(frozen=True)
class Redrive:
    """Moves at most `limit` letters, from `spans` if the DLQ has offsets, `batch` at a time."""

    spans: Sequence[Span] | None
    limit: int
    batch: int
    # None leaves the letter where it is; only a `selective` redriver is ever told so.
    target_of: Callable[[model.DeadLetter], Topic | None]
    # Every copy is sent inside this: (target, copies, a function that sends them). It raises unless
    # they are safe there, so their letters may be removed only after it has returned.
    copy_safely: Callable[[Topic, Sequence[Message], Callable[[], Sequence[model.Receipt]]], None]


@runtime_checkable
class Redriver(Protocol):
    # Whether single letters can be moved while others stay.
    selective: bool

    def check_redrive(self, dlq: model.Dlq, targets: Sequence[Topic]) -> Advice: ...

    @writes
    def redrive(self, dlq: model.Dlq, job: Redrive) -> Generator[model.DeadLetter, None, None]:
        """Yields a letter once its copy is confirmed and, only after that, it has left the DLQ."""


@runtime_checkable
class LetterChecker(Protocol):
    """For a redriver whose targets can refuse a letter for what it holds."""

    def check_letter(self, target: Topic, letter: model.DeadLetter) -> Advice:
        """As `Producer.check_message`, for the copy that a redrive would send."""


@runtime_checkable
class LetterCopier(Protocol):
    """For a redriver whose copy is not just the letter's message, on any partition."""

    def copy_of(self, target: Topic, letter: model.DeadLetter) -> Message:
        """What a redrive would send, as far as `CopyTarget.room_for` looks at it."""


@runtime_checkable
class LetterRemover(Protocol):
    """For a DLQ from which single letters can be removed while others stay."""

    @writes
    def remove_letters(
        self, dlq: model.Dlq, is_chosen: Callable[[model.DeadLetter], bool]
    ) -> Generator[model.DeadLetter, None, None]:
        """Goes through the letters as `dead_letters` does, and yields each once it has left."""


@runtime_checkable
class DlqPurger(Protocol):
    @counts
    def preview_dlq_purge(self, dlq: model.Dlq, exact: bool) -> model.PurgePreview: ...

    @writes
    @counts
    def purge_dlq(self, dlq: model.Dlq, cuts: Sequence[model.Cut]) -> model.Purged: ...


@runtime_checkable
class AclManager(Protocol):
    def list_acls(self, wanted: model.AclBinding) -> list[model.AclBinding]:
        """Filters on `principal`, `resource_type`, `resource_name` and `vhost`, where not empty."""

    def normalize_acl(self, binding: model.AclBinding) -> model.AclBinding:
        """As `list_acls` would show it; UsageError for a missing or foreign value. No I/O."""

    def acl_entry(self, binding: model.AclBinding) -> list[model.AclBinding]:
        """What that principal now holds on that resource: all that a change could disturb."""

    def displaced_by(
        self, binding: model.AclBinding, entry: Sequence[model.AclBinding]
    ) -> list[model.AclBinding]:
        """Those of `entry` that the broker cannot hold beside `binding`. No I/O."""

    @writes
    def change_acls(
        self, add: Sequence[model.AclBinding], remove: Sequence[model.AclBinding]
    ) -> None:
        """All belong to one entry. Whatever is not named stays."""


@runtime_checkable
class AclImplier(Protocol):
    def implying(self, operation: str) -> Collection[str]:
        """The operations, other than `all`, whose grant allows this one too. No I/O."""


@runtime_checkable
class GrantChecker(Protocol):
    def check_grant(self, binding: model.AclBinding) -> None:
        """Raises what the broker would answer to granting it."""


@runtime_checkable
class SchemaRegistry(Protocol):
    """A `version` of None means the latest, or in a deletion the whole subject."""

    def list_subjects(self) -> list[str]: ...

    def schema_versions(self, subject: str) -> list[int]:
        """Empty for a subject that does not exist."""

    def get_schema(self, subject: str, version: int | None) -> model.Schema: ...

    def check_schema(self, schema: model.Schema, version: int | None) -> model.Verdict:
        """A reply that cannot be read is an error, never a verdict."""

    @writes
    def register_schema(self, schema: model.Schema) -> model.Schema: ...

    def preview_schema_deletion(
        self, subject: str, version: int | None, permanent: bool
    ) -> model.SchemaDeletion: ...

    @writes
    def delete_schema(self, deletion: model.SchemaDeletion) -> model.SchemaDeletion: ...


@runtime_checkable
class SchemaResolver(Protocol):
    def encoding_of(self, topic: Topic, message: Message, key: bool) -> model.Encoded | None:
        """The schema that the body, or the key, says it was written with; None if it names none."""
