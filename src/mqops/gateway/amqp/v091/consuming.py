"""The consumers of one channel, and the deliveries that its client has yet to settle."""

import secrets

from mqops.gateway.amqp.codec import addresses, fields
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.v091 import encoding, frames, methods
from mqops.gateway.amqp.connection import all_of
from mqops.gateway.amqp.queues.arguments import refuse_unknown
from mqops.gateway.amqp.queues.puller import Held
from mqops.gateway.amqp.queues.reader import Reader
from mqops.gateway.amqp.queues.records import Queue
from mqops.gateway.amqp.v091 import messages
from mqops.gateway.amqp.v091.channel import Channel
from mqops.gateway.core.identity import Identity


class Subscriber:
    """One basic.consume. It has no reader, and so takes nothing, until its client is told of it."""

    def __init__(self, consuming: "Consuming", identity: Identity, tag: str, no_ack: bool) -> None:
        self.identity = identity
        self.tag = tag
        self.wire_tag = fields.short(tag.encode())
        self.no_ack = no_ack
        self.reader: Reader | None = None
        self.unacked = 0
        self._consuming = consuming

    def room(self) -> int:
        return 0 if self.reader is None else self._consuming.room(self)

    def deliver(self, held: Held) -> None:
        self._consuming.deliver(self, held)

    def cancelled(self, error: AmqpError) -> None:
        self._consuming.cancelled(self, error)


class Consuming:
    """Delivers to a channel's consumers, and applies its client's acknowledgements.

    `prefetch` bounds each consumer, also those that exist; `shared_prefetch` all together.
    """

    def __init__(self, channel: Channel, takes_cancels: bool) -> None:
        self.prefetch = 0
        self.shared_prefetch = 0
        self.flowing = True
        self._channel = channel
        self._takes_cancels = takes_cancels  # whether the client understands our basic.cancel
        self._connection = channel.connection
        self._broker = channel.connection.broker
        self._subscribers: dict[str, Subscriber] = {}
        self._unacked: dict[int, tuple[Held, Reader, Subscriber | None]] = {}
        self._last_tag = 0

    def wake(self) -> None:
        for subscriber in self._subscribers.values():
            if subscriber.reader is not None:
                subscriber.reader.wake()

    def room(self, subscriber: Subscriber) -> int:
        if not self.flowing:
            return 0
        room = self._connection.room()
        if not subscriber.no_ack:
            if self.prefetch:
                room = min(room, self.prefetch - subscriber.unacked)
            if self.shared_prefetch:
                room = min(room, self.shared_prefetch - len(self._unacked))
        return max(room, 0)

    def deliver(self, subscriber: Subscriber, held: Held) -> None:
        assert subscriber.reader is not None
        tag = self._lend(held, subscriber.reader, subscriber, subscriber.no_ack)
        route = messages.route_of(held.message.subject)
        method = frames.deliver(subscriber.wire_tag, tag, held.redelivered, route)
        self._channel.send_content(method, messages.properties_for(held), held.message.payload)

    async def consume(self, method: methods.BasicConsume) -> None:
        refuse_unknown(method.arguments)
        if method.no_local:
            raise AmqpError(Fault.NOT_IMPLEMENTED, "the no-local flag is not supported")
        tag = method.consumer_tag or f"amq.ctag-{secrets.token_urlsafe(16)}"
        if tag in self._subscribers:
            raise AmqpError(Fault.NOT_ALLOWED, f"the consumer tag '{tag}' is in use")
        self._connection.require_room_for_consumer()
        subscriber = Subscriber(self, self._connection.identity, tag, method.no_ack)
        if method.queue == addresses.DIRECT_REPLY:
            reader = await self._listen_for_replies(subscriber)
        else:
            queue = await self._channel.find_queue(method.queue)
            reader = await self._broker.attach(queue, subscriber, method.exclusive)
        if subscriber not in reader.consumers:
            raise AmqpError(Fault.NOT_FOUND, f"queue '{method.queue}' was deleted")
        self._subscribers[tag] = subscriber
        self._connection.consumer_count += 1
        self._channel.answer(method, methods.BasicConsumeOk(tag))
        subscriber.reader = reader
        reader.wake()

    async def cancel(self, method: methods.BasicCancel) -> None:
        subscriber = self._subscribers.get(method.consumer_tag)
        if subscriber is not None and (reader := self._forget(subscriber)):
            await self._broker.detach(reader, subscriber)
        self._channel.answer(method, methods.BasicCancelOk(method.consumer_tag))

    def cancelled(self, subscriber: Subscriber, error: AmqpError) -> None:
        if self._forget(subscriber) is None:
            return
        if self._takes_cancels:
            if error.fault is not Fault.RESOURCE_DELETED:
                self._connection.note_refusal(error)
            self._channel.send(methods.BasicCancel(subscriber.tag, no_wait=True))
        else:
            self._channel.fail(error)

    async def get(self, queue: Queue, no_ack: bool) -> None:
        if self._connection.overdrawn and not no_ack:
            raise AmqpError(Fault.PRECONDITION_FAILED, "too many messages are unacknowledged")
        reader, held = await self._broker.get(self._connection, queue)
        if held is None:
            self._channel.send(methods.BasicGetEmpty())
        elif self._connection.wire.closed or self._channel.closed:
            reader.requeue(held)
        else:
            left = reader.backlog.size() + sum(feed.pending for feed in reader.feeds.values())
            tag = self._lend(held, reader, None, no_ack)
            exchange, key = addresses.short_origin(held.message.subject)
            method = methods.BasicGetOk(tag, held.redelivered, exchange, key, min(left, 2**32 - 1))
            self._channel.send_content(
                encoding.encode_method(method), messages.properties_for(held), held.message.payload
            )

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
        leaving = [(self._forget(each), each) for each in list(self._subscribers.values())]
        lenders = {reader for _, reader, _ in self._unacked.values()}
        self.refuse(0, multiple=True, requeue=True)
        await all_of([self._broker.detach(reader, each) for reader, each in leaving if reader])
        for reader in lenders:
            if not reader.consumers:
                await reader.give_back()

    def _lend(self, held: Held, reader: Reader, subscriber: Subscriber | None, no_ack: bool) -> int:
        self._last_tag += 1
        self._connection.wire.counters.messages_sent += 1
        if no_ack:
            held.acknowledge()
        else:
            self._unacked[self._last_tag] = held, reader, subscriber
            self._connection.lent(held)
            if subscriber is not None:
                subscriber.unacked += 1
        return self._last_tag

    def _settle(self, tag: int, multiple: bool) -> list[tuple[Held, Reader]]:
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
        settled: list[tuple[Held, Reader]] = []
        for each in tags:
            held, reader, subscriber = unacked.pop(each)
            self._connection.settled(held)
            settled.append((held, reader))
            if subscriber is not None:
                subscriber.unacked -= 1
                reader.wake()
        if self.shared_prefetch:
            self.wake()
        return settled

    async def _listen_for_replies(self, subscriber: Subscriber) -> Reader:
        if not subscriber.no_ack or self._channel.reply_inbox:
            text = (
                f"{addresses.DIRECT_REPLY} takes one consumer a channel, without acknowledgements"
            )
            raise AmqpError(Fault.PRECONDITION_FAILED, text)
        reader, self._channel.reply_inbox = await self._broker.listen_for_replies(
            self._connection, subscriber
        )
        return reader

    def _forget(self, subscriber: Subscriber) -> Reader | None:
        """Stop deliveries to it. Returns its reader, if it had not been forgotten before."""
        reader, subscriber.reader = subscriber.reader, None
        if reader is not None:
            del self._subscribers[subscriber.tag]
            self._connection.consumer_count -= 1
            if not reader.queue.name:
                self._channel.reply_inbox = ""
        return reader
