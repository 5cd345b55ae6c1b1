"""Whether a connection may have a session: it must be the newest, the owner's, and within quota."""

import time
from dataclasses import dataclass

from mqops.gateway.common.causes import Refusal
from mqops.gateway.common.private_subjects import is_private
from mqops.gateway.common.topics import filter_to_subjects, split_share
from mqops.gateway.core.identity import Identity
from mqops.gateway.mqtt.codec import codes
from mqops.gateway.mqtt.codec.codes import RefusalError
from mqops.gateway.mqtt.session.arrival import Arrival
from mqops.gateway.mqtt.session.record import FORMAT, Record, Will, encode_record
from mqops.gateway.mqtt.session.rights import may_subscribe, queue_name
from mqops.gateway.mqtt.session.usage import Usage, stored_size
from mqops.gateway.net.nats.bucket import Entry

# A user at its quota can still resume its sessions, which then hold their wills again.
RESUME_MARGIN = 1.5


@dataclass(frozen=True)
class Applicant:
    """What a CONNECT asks for."""

    client_id: str
    clean: bool
    expiry: int
    will: Will | None
    identity: Identity
    arrival: Arrival

    @property
    def user(self) -> str:
        return self.identity.owner_name


def check_rival(applicant: Applicant, user: str | None, arrived: float) -> None:
    """Refuse a claim on another user's session, or one that arrived before the last claim."""
    if user is not None and user != applicant.user:
        reason = "the client id belongs to another user"
        raise RefusalError(codes.NOT_AUTHORIZED, reason, Refusal.LOCKED)
    if applicant.arrival.is_before(arrived):
        raise _outdated()


def check_claim(applicant: Applicant, entry: Entry, record: Record | None) -> None:
    """Raise `RefusalError` unless the stored session, if any, may pass to this connection."""
    if record is None:
        arrival = applicant.arrival
        # A session that came and went has left only this trace, and the will would outlast it.
        if applicant.will and arrival.is_before(entry.written) and arrival.seems_given_up():
            raise _outdated()
    elif record.ends_at() <= time.time():
        check_rival(applicant, None, record.arrived)
    else:
        check_rival(applicant, record.user, record.arrived)
        if record.user is None and not all(_may_keep(applicant, name) for name in record.subs):
            reason = "the client id has subscriptions that this user may not have"
            raise RefusalError(codes.NOT_AUTHORIZED, reason, Refusal.LOCKED)


def reserve_quota(usage: Usage, applicant: Applicant, entry: Entry, old: Record | None) -> None:
    """Count the claim against the user's quotas, or raise `RefusalError`."""
    user = applicant.user
    is_new = old is None or old.user not in (None, user)
    if is_new and not usage.has_place(user):
        usage.doubt()
        raise RefusalError(codes.QUOTA_EXCEEDED, "the user is at mqtt.limits.max_user_sessions")
    if old is None or is_new:
        more = _size_with(applicant, applicant.will)
    elif applicant.will is None:
        more = 0
    else:
        more = _size_with(applicant, applicant.will) - _size_with(applicant, old.will)
    if more > 0 and more > usage.room(user, 1.0 if is_new else RESUME_MARGIN):
        usage.doubt()
        raise RefusalError(codes.QUOTA_EXCEEDED, "the user is at mqtt.limits.max_user_bytes")
    # An odd size differs from any that is written, so the write is news to the other gateways.
    usage.reserve(entry.key, user, max(0, more) + 1)


def _size_with(applicant: Applicant, will: Will | None) -> int:
    return stored_size(encode_record(Record(FORMAT, applicant.client_id, "", 0, 0, 1, will=will)))


def _may_keep(applicant: Applicant, name: str) -> bool:
    group, topic_filter = split_share(name)
    patterns = filter_to_subjects(topic_filter)
    # A private filter is no user's to keep, and is dropped when the session resumes.
    return is_private(patterns[-1]) or may_subscribe(
        applicant.identity, patterns, queue_name(group, topic_filter)
    )


def _outdated() -> RefusalError:
    reason = "a newer connection took the session while this one waited"
    return RefusalError(codes.SERVER_BUSY, reason, Refusal.LOCKED)
