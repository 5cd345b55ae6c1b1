"""A `cached_property` without a lock, for values that take I/O to get.

Python 3.11's holds one lock for all instances of a class, so a stalled broker would hold up
every other one that is being asked at the same time.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:
    import contextlib
    import functools

    class cached_property(functools.cached_property):  # noqa: N801
        def __init__(self, function):
            super().__init__(function)
            self.lock = contextlib.nullcontext()


__all__ = ["cached_property"]
