"""What an operator may do to a stream: make it, make it again, back it up and restore it."""

import asyncio
import base64
import functools
import json
from pathlib import Path

import nats.errors
import pytest

from mqops.gateway.net.nats.jetstream import CONSUMER_NOT_FOUND, STREAM_NOT_FOUND
from tests.gateway.rig import DEADLINE
from tests.servers.processes import wait_until

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"
# The parameters of a fixture that calls `nats_nodes`.
ONE_AND_THREE = [
    pytest.param(1, id="one-node"),
    pytest.param(3, id="three-nodes", marks=pytest.mark.broker("gateway")),
]


def create(observer, config):
    def created():
        return "error" not in observer.api(f"STREAM.CREATE.{config['name']}", config, timeout=5)

    wait_until(created, "the stream", ignoring=(nats.errors.Error,))


def store(observer, subject, *payloads):
    for payload in payloads:
        request = functools.partial(observer.request, subject, payload)
        answer = wait_until(request, "a leader", ignoring=(nats.errors.NoRespondersError,))
        assert "error" not in json.loads(answer.data)


def value_of(observer, bucket, key):
    """A key's JSON value."""
    found = observer.api(f"STREAM.MSG.GET.KV_{bucket}", {"last_by_subj": f"$KV.{bucket}.{key}"})
    return json.loads(base64.b64decode(found["message"]["data"]))


def delete(observer, stream):
    """Delete a stream that exists. A cluster sometimes deletes it, but never answers."""
    try:
        assert observer.api(f"STREAM.DELETE.{stream}", timeout=DEADLINE / 4)["success"]
    except nats.errors.TimeoutError:
        answer = observer.api(f"STREAM.DELETE.{stream}")
        assert answer.get("success") or answer["error"]["err_code"] == STREAM_NOT_FOUND


def delete_consumer(observer, stream, name):
    """Asks until it is gone: a cluster deletes a consumer that has no leader, but never answers."""

    def gone():
        answer = observer.api(f"CONSUMER.DELETE.{stream}.{name}", timeout=2)
        return answer.get("success") or answer["error"]["err_code"] == CONSUMER_NOT_FOUND

    wait_until(gone, "the consumer to go", ignoring=(nats.errors.Error,))


def remake(observer, stream):
    config = observer.api(f"STREAM.INFO.{stream}")["config"]
    delete(observer, stream)
    create(observer, config)


def back_up(observer, stream, consumers=True):
    async def snapshot():
        client = observer.client
        inbox = client.new_inbox()
        subscription = await client.subscribe(inbox)
        body = json.dumps({"deliver_subject": inbox, "no_consumers": not consumers}).encode()
        answer = await client.request(f"$JS.API.STREAM.SNAPSHOT.{stream}", body, DEADLINE)
        described, chunks = json.loads(answer.data), []
        if "error" in described:
            await subscription.unsubscribe()
            return None
        while (chunk := await subscription.next_msg(DEADLINE)).data:
            chunks.append(chunk.data)
            if chunk.reply:
                await client.publish(chunk.reply)
        await subscription.unsubscribe()
        if (chunk.headers or {}).get("Status", "204") != "204":
            return None  # as when a consumer comes or goes meanwhile
        return {"config": described["config"], "state": described["state"]}, chunks

    return wait_until(lambda: observer.run(asyncio.wait_for(snapshot(), DEADLINE)), "a backup")


def restore(observer, backup, halfway=None):
    """`halfway` is called while the upload stands still."""
    delete(observer, backup[0]["config"]["name"])
    upload(observer, backup, halfway)


def _send_backup(observer, backup, halfway):
    described, chunks = backup
    stream = described["config"]["name"]
    subject = wait_until(
        lambda: observer.api(f"STREAM.RESTORE.{stream}", described)["deliver_subject"],
        "the restore to begin",
        ignoring=(KeyError,),
    )
    for number, chunk in enumerate(chunks):
        if halfway and number == len(chunks) // 2:
            halfway()
        # In a cluster, the subject is announced before every server knows of it.
        request = functools.partial(observer.request, subject, chunk)
        wait_until(request, "a taker", timeout=10, ignoring=(nats.errors.NoRespondersError,))
    answer = json.loads(observer.request(subject).data)
    assert "error" not in answer, answer["error"]


def upload(observer, backup, halfway=None):
    """Restore a stream that does not exist."""
    stream = backup[0]["config"]["name"]
    try:
        _send_backup(observer, backup, halfway)
    except TimeoutError:  # the server gave up, as it does when a busy machine delays a chunk
        observer.api(f"STREAM.DELETE.{stream}")
        _send_backup(observer, backup, None)

    def led():
        info = observer.api(f"STREAM.INFO.{stream}", timeout=2)
        return "error" not in info and info.get("cluster", {"leader": "alone"}).get("leader")

    wait_until(led, "the restored stream", ignoring=(nats.errors.Error,))
