"""Creates durable queues."""

from collections.abc import Callable
from contextlib import suppress

from pika import spec as methods

from mqops.brokers.model import Advice, Topic, TopicSpec
from mqops.brokers.rabbitmq import settings
from mqops.brokers.rabbitmq.amqp import Amqp
from mqops.brokers.rabbitmq.configuring import QueueSettings
from mqops.brokers.rabbitmq.management import Management, is_addressable
from mqops.brokers.steps import run_steps
from mqops.support.errors import AlreadyExistsError, AuthError, NotFoundError, UsageError


class QueueCreator:
    def __init__(self, management: Management, amqp: Amqp, configurer: QueueSettings) -> None:
        self._management = management
        self._amqp = amqp
        self._configurer = configurer

    def check_create(self, spec: TopicSpec) -> Advice:
        arguments, changeable = _divide(spec)
        kind = str(arguments.get("x-queue-type", "classic"))
        given = {**arguments, **settings.parse_changes(changeable, kind)}
        settings.check_release(given, kind, self._management.release)
        if changeable:  # a user who may not make policies is told now, not halfway
            with suppress(NotFoundError):
                self._management.send("GET", "policies", self._management.vhost, "mqgov")
        if (spec.replicas or 1) > 1:
            self._check_nodes(spec.replicas or 1)
        if spec.name.startswith("amq."):
            return Advice(("RabbitMQ keeps names that start with amq. for itself.",))
        return Advice()

    def create_topic(self, spec: TopicSpec) -> None:
        arguments, changeable = _divide(spec)
        # Declaring a queue again with the same arguments would pass for a success.
        with suppress(NotFoundError):
            self._management.queue(spec.name)
            raise AlreadyExistsError(
                f"the queue {spec.name} already exists", suggestion="Choose another name."
            )
        steps: dict[str, Callable[[], None]] = {
            "declaring it": lambda: self._declare(spec.name, arguments)
        }
        if changeable:
            topic = Topic(spec.name, 1)
            steps["its policy"] = lambda: self._configurer.alter_config(topic, changeable)
        run_steps(f"create {spec.name}", steps)

    def _check_nodes(self, replicas: int) -> None:
        """The broker would make fewer without a word."""
        with suppress(AuthError):  # needs the monitoring tag
            nodes = len(self._management.get(list[object], "nodes", query={"columns": "name"}))
            if nodes < replicas:
                raise UsageError(
                    f"{replicas} replicas need as many nodes, and the cluster has {nodes}",
                    suggestion=f"Give --replicas {nodes}.",
                )

    def _declare(self, name: str, arguments: dict[str, object]) -> None:
        declare = methods.Queue.Declare(queue=name, durable=True, arguments=arguments)
        with self._amqp.channel() as channel:
            channel.call(declare, methods.Queue.DeclareOk)


def _divide(spec: TopicSpec) -> tuple[dict[str, object], dict[str, str]]:
    """The queue's arguments, which are final, and the settings that go into a policy."""
    if not is_addressable(spec.name) or spec.name in (".", ".."):
        raise UsageError(
            f"{spec.name!r} cannot name a queue",
            suggestion="Use 1 to 255 bytes with no line break, and more than dots.",
        )
    if spec.partitions not in (None, 1):
        raise UsageError("a queue has exactly one partition", suggestion="Leave --partitions out.")
    if spec.subjects:
        raise UsageError("a queue has no subjects", suggestion="Leave --subjects out.")
    changeable = {name: text for name, text in spec.settings.items() if name in settings.CHANGEABLE}
    final = {name: text for name, text in spec.settings.items() if name not in changeable}
    arguments = settings.declared(final, spec.replicas)
    if changeable:  # they were checked for this type, and the vhost's default may be another
        arguments.setdefault("x-queue-type", "classic")
    settings.parse_changes(changeable, str(arguments.get("x-queue-type", "classic")))
    return arguments, changeable
