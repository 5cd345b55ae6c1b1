import pytest

from mqops.contexts.paths import StatePaths
from mqops.contexts.store import ContextStore


@pytest.fixture
def store(home):
    return ContextStore(StatePaths())
