"""A queue's options: their names, their defaults, and which of them an old broker can show.

The broker checks none of them (a wrong type is a 500, an unknown key is dropped), so we do.
"""

from collections.abc import Mapping
from typing import TypeAlias

from mqops.support.errors import UsageError

Options: TypeAlias = dict[str, int | bool | None]

LARGEST = 2**31 - 1

DEFAULTS: Mapping[str, int | bool] = {
    "leaseTime": 300,
    "retryLimit": 3,
    "retryDelay": 1000,
    "priority": 0,
    "maxSize": 0,
    "ttl": 3600,
    "deadLetterQueue": True,
    "dlqAfterMaxRetries": True,
    "delayedProcessing": 0,
    "windowBuffer": 0,
    "retentionEnabled": False,
    "retentionSeconds": 0,
    "completedRetentionSeconds": 0,
    "encryptionEnabled": False,
    "dedupWindowSeconds": 3600,
    "maxWaitTimeSeconds": 0,
    "minPopWaitTime": 0,
}

# Of options that only later releases have, and that we keep but do not set.
OTHER_DEFAULTS = {"retentionSinkHoldMaxSeconds": 604800}

RETENTION = ("retentionSeconds", "completedRetentionSeconds")


def checked_option(name: str, value: object) -> int | bool | None:
    """`value`, if the option can take it. None stands for the default."""
    if value is None:
        return None
    if isinstance(DEFAULTS[name], bool):
        if isinstance(value, bool):
            return value
        raise UsageError(f"{name} must be true or false, not {value!r}")
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value <= LARGEST:
        return value
    raise UsageError(f"{name} must be a whole number from 0 to {LARGEST}, not {value!r}")


def with_defaults(options: Options) -> Options:
    return {**DEFAULTS, **{name: value for name, value in options.items() if value is not None}}


def value_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def shorter_expiry(before: Options, after: Options) -> int | None:
    """The age in seconds at which `after` deletes a message that `before` would have kept."""
    old, new = expiries(before), expiries(after)
    return min((age for name, age in new.items() if age < old.get(name, age + 1)), default=None)


def starts_dropping(before: Options, after: Options) -> bool:
    """Whether a message that runs out of retries will now be dropped, not dead-lettered."""

    def drops(options: Options) -> bool:
        return options.get("deadLetterQueue") is options.get("dlqAfterMaxRetries") is False

    return drops(after) and not drops(before)


def expiries(options: Options) -> dict[str, int]:
    """The age in seconds at which each option that is in force removes a message."""
    names = ["maxWaitTimeSeconds", *(RETENTION if options.get("retentionEnabled") else ())]
    return {name: age for name in names if (age := options.get(name))}
