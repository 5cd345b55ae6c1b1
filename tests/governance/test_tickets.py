import pytest

from mqops.contexts.model import Context, ContextPolicy
from mqops.governance.tickets import check_ticket
from mqops.support.errors import UsageError


@pytest.mark.parametrize("pattern", ["(", "(?u)^OPS-"])
def test_a_pattern_that_cannot_be_used_is_named(pattern):
    guard = Context("prod", "nats", policy=ContextPolicy(ticket_pattern=pattern))
    with pytest.raises(UsageError, match="the ticket pattern of the context 'prod'"):
        check_ticket([guard], "OPS-1", "me@here")
