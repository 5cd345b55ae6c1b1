"""Queues after a gateway has died, NATS has been away, or a limit has been reached."""

import base64
import json
import signal

import pytest
from pika import BasicProperties
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from mqops.gateway.core import leases
from tests.gateway.amqp.clients import Consumer, Endpoint, count_becomes, declare, fill, get, take
from tests.gateway.amqp.fixtures import USERS, provisioned_nats, settings_for
from tests.gateway.rig import gateway_thread
from tests.servers import nats
from tests.servers.processes import wait_until


def record_of(site, queue):
    query = {"last_by_subj": f"$KV.mqgw_sessions.a.q.{queue}"}
    return site.observer.api("STREAM.MSG.GET.KV_mqgw_sessions", query)["message"].get("data")


def change_record(site, queue, **changes):
    record = json.loads(base64.b64decode(record_of(site, queue))) | changes
    site.observer.request(f"$KV.mqgw_sessions.a.q.{queue}", json.dumps(record).encode())


def consumers_of(site, queue):
    return [each for each in site.observer.consumers("AMQP") if queue in each["name"]]


def test_what_a_dead_gateway_left_is_swept(site, channel):
    exclusive, auto_delete, kept = declare(channel), declare(channel), fill(channel, 1)
    change_record(site, exclusive, owner="dead", connection="gone")
    change_record(site, auto_delete, auto_delete=True, consumers={"dead": 1})
    change_record(site, kept, consumers={"dead": 1}, sole_consumer=True)
    site.running.call(site.running.gateway.tenants[0].leases.sweep_due.set)
    wait_until(lambda: not record_of(site, exclusive), "the exclusive queue to go")
    wait_until(lambda: not record_of(site, auto_delete), "the auto-delete queue to go")
    wait_until(lambda: not channel.queue_declare(kept, True).method.consumer_count, "the count")
    assert consumers_of(site, exclusive) == consumers_of(site, auto_delete) == []
    assert Consumer(channel, kept).bodies(1) == [b"0"]


def test_a_declare_that_a_dead_gateway_left_half_done_loses_no_mandatory_message(site, channel):
    queue = declare(channel)
    change_record(site, queue, editor="dead")
    site.observer.api(f"CONSUMER.DELETE.AMQP.{consumers_of(site, queue)[0]['name']}")
    channel.exchange_declare("amq.direct", passive=True)  # which reads the latest records
    channel.basic_publish("", queue, b"kept", mandatory=True)
    assert take(channel, queue) == [b"kept"]


def test_a_killed_gateways_half_done_declare_holds_up_no_other_queue(
    tmp_path, connect, monkeypatch
):
    monkeypatch.setattr(leases, "DEAD_AFTER", 3600.0)
    with provisioned_nats(tmp_path) as site:
        settings = settings_for(site.url)
        with gateway_thread(settings) as running:
            channel = connect(Endpoint(running.ports["amqp"][0])).channel()
            half_done, other = declare(channel), declare(channel)
            channel.connection.close()
        site.observer.request("$KV.mqgw_sessions.gw.killed", b'{"format":1}')
        change_record(site, half_done, editor="killed")
        site.observer.api(f"CONSUMER.DELETE.AMQP.{consumers_of(site, half_done)[0]['name']}")
        with gateway_thread(settings) as running:
            channel = connect(Endpoint(running.ports["amqp"][0])).channel()
            channel.confirm_delivery()
            channel.basic_publish("", other, b"served")
            assert take(channel, other) == [b"served"]
            channel.connection.close()


def test_clients_carry_on_after_nats_restarts(tmp_path, connect):
    with provisioned_nats(tmp_path) as first, gateway_thread(settings_for(first.url)) as running:
        channel = connect(Endpoint(running.ports["amqp"][0])).channel()
        channel.confirm_delivery()
        queue = fill(channel, 1)
        consumer = Consumer(channel, queue)
        assert consumer.bodies(1) == [b"0"]
        first.server.stop(signal.SIGTERM)
        wait_until(running.gateway.not_ready, "the gateway to notice")
        with nats.serve(tmp_path, USERS, first.server.port):
            wait_until(lambda: not running.gateway.not_ready(), "the gateway to reconnect")
            channel.basic_publish("", queue, b"after", mandatory=True)
            assert consumer.bodies(2) == [b"0", b"after"]
            channel.basic_ack(0, multiple=True)
            channel.connection.close()
            running.call(running.gateway.stop)
            running.thread.join()


def test_unacknowledged_deliveries_are_bounded(site, channel, connect):
    settings = settings_for(site.url) | {"limits": {"max_buffered": "64KiB", "max_packet": "64KiB"}}
    queue = declare(channel)
    for _ in range(30):
        channel.basic_publish("", queue, bytes(60_000))
    with gateway_thread(settings) as running:
        hoarder = connect(Endpoint(running.ports["amqp"][0])).channel()
        consumer = Consumer(hoarder, queue)
        consumer.bodies(18)
        count_becomes(hoarder, queue, 12)
        hoarder.basic_ack(12, multiple=True)
        assert len(consumer.bodies(30)) == 30
        with pytest.raises(ChannelClosedByBroker, match="unacknowledged"):
            hoarder.connection.channel().basic_get(queue)


def test_headers_too_large_to_store_are_refused(channel):
    queue = declare(channel)
    channel.basic_publish("", queue, b"", BasicProperties(headers={"k": "v" * 20_000}))
    assert len(get(channel, queue)[1].headers["k"]) == 20_000
    with pytest.raises(ChannelClosedByBroker, match="larger than NATS"):
        channel.basic_publish("", queue, b"", BasicProperties(headers={"k": "v" * 40_000}))


def test_without_a_stream_for_queues_only_the_bridge_works(site, connect):
    settings = settings_for(site.url)
    settings["amqp"]["bindings"] = ["ORDERS"]
    with gateway_thread(settings) as running:
        channel = connect(Endpoint(running.ports["amqp"][0])).channel()
        channel.confirm_delivery()
        channel.basic_publish("amq.topic", "orders.x", b"stored")
        with pytest.raises(ConnectionClosedByBroker, match=r"540.*bind amqp\.>"):
            declare(channel)


def test_a_dead_letter_with_a_very_long_subject_is_stored(site, channel):
    graveyard, exchange = declare(channel), "x " * 127
    channel.exchange_declare(exchange, "fanout")
    channel.queue_bind(graveyard, exchange)
    queue = declare(channel, arguments={"x-dead-letter-exchange": exchange, "x-message-ttl": 0})
    channel.queue_bind(queue, "amq.topic", "orders.long.#")
    site.observer.request("orders.long" + ".a" * 1850, b"long")
    method, _, body = get(channel, graveyard)
    assert (len(method.routing_key), body) == (255, b"long")


def test_live_messages_are_bounded_for_the_whole_connection(site, connect):
    settings = settings_for(site.url) | {"limits": {"max_buffered": "64KiB", "max_packet": "64KiB"}}
    with gateway_thread(settings) as running:
        channel = connect(Endpoint(running.ports["amqp"][0])).channel()
        counters = running.gateway.counters["amqp"]
        for round_number in (1, 2):
            queues = [declare(channel, exclusive=True) for _ in range(8)]
            for queue in queues:
                channel.queue_bind(queue, "amq.topic", "live.big")
            site.observer.publish("live.big", bytes(60_000))
            wait_until(lambda: counters.messages_dropped == 3 * round_number, "drops")  # noqa: B023
            assert sum(channel.queue_delete(each).method.message_count for each in queues) == 5
