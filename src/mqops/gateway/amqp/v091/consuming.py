"""The consumers of one channel, and the deliveries that its client has yet to settle."""

import secrets

from mqops.gateway.amqp.codec import addresses, fields
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.amqp.connection import run_all
from mqops.gateway.amqp.queues.arguments import refuse_unknown
from mqops.gateway.amqp.queues.puller import HeldMessage
from mqops.gateway.amqp.queues.reader import QueueReader
from mqops.gateway.amqp.queues.records import QueueRecord
from mqops.gateway.amqp.v091 import messages
from mqops.gateway.amqp.v091.channel import AmqpChannel
from mqops.gateway.core.identity import Identity


class ChannelConsumer:
    """One basic.consume. It has no reader, and so takes nothing, until its client is told of it."""

    def __init__(
        self, deliveries: "ChannelDeliveries", identity: Identity, tag: str, no_ack: bool
    ) -> None:
        self.identity = identity
        self.tag = tag
        self.wire_tag = fields.short(tag.encode())
        self.no_ack = no_ack
        self.reader: QueueReader | None = None
        self.unacked = 0
        self._deliveries = deliveries

    def free_capacity(self) -> int:
        return 0 if self.reader is None else self._deliveries.free_capacity(self)

    def deliver(self, held: HeldMessage) -> None:
        self._deliveries.deliver(self, held)

    def cancelled(self, error: AmqpError) -> None:
        self._deliveries.cancelled(self, error)


class ChannelDeliveries:
    """Delivers to a channel's consumers, and applies its client's acknowledgements."""

    def __init__(self, channel: AmqpChannel, takes_cancels: bool) -> None:
        self.prefetch = 0  # bounds each consumer, also those that exist
        self.shared_prefetch = 0  # bounds all together
        self.flowing = True
        self._channel = channel
        self._takes_cancels = takes_cancels  # whether the client understands our basic.cancel
        self._connection = channel.connection
        self._broker = channel.connection.broker
        self._consumers: dict[str, ChannelConsumer] = {}
        self._unacked: dict[int, tuple[HeldMessage, QueueReader, ChannelConsumer | None]] = {}
        self._last_tag = 0

    def wake(self) -> None:
        for consumer in self._consumers.values():
            if consumer.reader is not None:
                consumer.reader.wake()

    def free_capacity(self, consumer: ChannelConsumer) -> int:
        if not self.flowing:
            return 0
        capacity = self._connection.free_capacity()
        if not consumer.no_ack:
            if self.prefetch:
                capacity = min(capacity, self.prefetch - consumer.unacked)
            if self.shared_prefetch:
                capacity = min(capacity, self.shared_prefetch - len(self._unacked))
        return max(capacity, 0)

    def deliver(self, consumer: ChannelConsumer, held: HeldMessage) -> None:
        assert consumer.reader is not None
        tag = self._track_delivery(held, consumer.reader, consumer, consumer.no_ack)
        route = messages.route_of(held.message.subject)
        method = frames.deliver(consumer.wire_tag, tag, held.redelivered, route)
        self._channel.send_content(method, messages.properties_for(held), held.message.payload)

    async def consume(self, method: methods.BasicConsume) -> None:
        refuse_unknown(method.arguments)
        if method.no_local:
            raise AmqpError(Fault.NOT_IMPLEMENTED, "the no-local flag is not supported")
        tag = method.consumer_tag or f"amq.ctag-{secrets.token_urlsafe(16)}"
        if tag in self._consumers:
            raise AmqpError(Fault.NOT_ALLOWED, f"the consumer tag '{tag}' is in use")
        self._connection.require_consumer_slot()
        consumer = ChannelConsumer(self, self._connection.identity, tag, method.no_ack)
        if method.queue == addresses.DIRECT_REPLY:
            reader = await self._listen_for_replies(consumer)
        else:
            queue = await self._channel.find_queue(method.queue)
            reader = await self._broker.attach(queue, consumer, method.exclusive)
        if consumer not in reader.consumers:
            raise AmqpError(Fault.NOT_FOUND, f"queue '{method.queue}' was deleted")
        self._consumers[tag] = consumer
        self._connection.consumer_count += 1
        self._channel.answer(method, methods.BasicConsumeOk(tag))
        consumer.reader = reader
        reader.wake()

    async def cancel(self, method: methods.BasicCancel) -> None:
        consumer = self._consumers.get(method.consumer_tag)
        if consumer is not None and (reader := self._forget(consumer)):
            await self._broker.detach(reader, consumer)
        self._channel.answer(method, methods.BasicCancelOk(method.consumer_tag))

    def cancelled(self, consumer: ChannelConsumer, error: AmqpError) -> None:
        if self._forget(consumer) is None:
            return
        if self._takes_cancels:
            if error.fault is not Fault.RESOURCE_DELETED:
                self._connection.note_refusal(error)
            self._channel.send(methods.BasicCancel(consumer.tag, no_wait=True))
        else:
            self._channel.fail(error)

    async def get(self, queue: QueueRecord, no_ack: bool) -> None:
        if self._connection.too_much_unsettled and not no_ack:
            raise AmqpError(Fault.PRECONDITION_FAILED, "too many messages are unacknowledged")
        reader, held = await self._broker.get(self._connection, queue)
        if held is None:
            self._channel.send(methods.BasicGetEmpty())
        elif self._connection.client_socket.closed or self._channel.closed:
            reader.requeue(held)
        else:
            left = reader.buffer.size() + sum(puller.pending for puller in reader.pullers.values())
            tag = self._track_delivery(held, reader, None, no_ack)
            exchange, key = addresses.short_origin(held.message.subject)
            method = methods.BasicGetOk(tag, held.redelivered, exchange, key, min(left, 2**32 - 1))
            encoded = encoding.encode_method(method)
            self._channel.send_content(encoded, messages.properties_for(held), held.message.payload)

    def acknowledge(self, tag: int, multiple: bool) -> None:
        for held, _ in self._settle(tag, multiple):
            held.acknowledge()

    def refuse(self, tag: int, multiple: bool, requeue: bool) -> None:
        for held, reader in self._settle(tag, multiple):
            if requeue:
                reader.requeue(held)
            else:
                reader.reject(held)

    async def release(self) -> None:
        leaving = [(self._forget(each), each) for each in list(self._consumers.values())]
        readers = {reader for _, reader, _ in self._unacked.values()}
        self.refuse(0, multiple=True, requeue=True)
        await run_all([self._broker.detach(reader, each) for reader, each in leaving if reader])
        for reader in readers:
            if not reader.consumers:
                await reader.give_back()

    def _track_delivery(
        self, held: HeldMessage, reader: QueueReader, consumer: ChannelConsumer | None, no_ack: bool
    ) -> int:
        self._last_tag += 1
        self._connection.client_socket.counters.messages_sent += 1
        if no_ack:
            held.acknowledge()
        else:
            self._unacked[self._last_tag] = held, reader, consumer
            self._connection.count_unsettled(held)
            if consumer is not None:
                consumer.unacked += 1
        return self._last_tag

    def _settle(self, tag: int, multiple: bool) -> list[tuple[HeldMessage, QueueReader]]:
        unacked = self._unacked
        if tag not in unacked and not (multiple and tag == 0):
            raise AmqpError(Fault.PRECONDITION_FAILED, f"unknown delivery tag {tag}")
        tags = [tag]
        if multiple:
            tags = []
            for each in unacked:
                tags.append(each)
                if each == tag:
                    break
        settled: list[tuple[HeldMessage, QueueReader]] = []
        for each in tags:
            held, reader, consumer = unacked.pop(each)
            self._connection.count_settled(held)
            settled.append((held, reader))
            if consumer is not None:
                consumer.unacked -= 1
                reader.wake()
        if self.shared_prefetch:
            self.wake()
        return settled

    async def _listen_for_replies(self, consumer: ChannelConsumer) -> QueueReader:
        if not consumer.no_ack or self._channel.reply_inbox:
            rule = "takes one consumer a channel, without acknowledgements"
            raise AmqpError(Fault.PRECONDITION_FAILED, f"{addresses.DIRECT_REPLY} {rule}")
        reader, inbox = await self._broker.listen_for_replies(self._connection, consumer)
        self._channel.reply_inbox = inbox
        return reader

    def _forget(self, consumer: ChannelConsumer) -> QueueReader | None:
        """Stop deliveries to it. Returns its reader, if it had not been forgotten before."""
        reader, consumer.reader = consumer.reader, None
        if reader is not None:
            del self._consumers[consumer.tag]
            self._connection.consumer_count -= 1
            if not reader.queue.name:
                self._channel.reply_inbox = ""
        return reader
