from tests.gateway.amqp.fixtures import *  # noqa: F403
