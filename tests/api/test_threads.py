import uuid
from concurrent.futures import ThreadPoolExecutor

from mqops.api import Approvals, Client, CreateTopic, MqopsError
from tests.commands import mqgov_json
from tests.contexts.support import set_context


def test_threads_that_share_a_client_get_their_own_answers_and_records(nats_server):
    set_context("dev", "--backend", "nats", "--servers", nats_server.url)
    client, names = Client("dev"), [uuid.uuid4().hex for _ in range(12)]

    def describe_create_describe(name):
        try:
            client.topic(name)
        except MqopsError as missing:
            client.apply(CreateTopic(name), Approvals(True))
            return name in str(missing), client.topic(name).coordinate.topic

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(describe_create_describe, names)) == [(True, each) for each in names]
    verified = mqgov_json("audit", "verify").data
    assert (verified["problems"], verified["openIntents"]) == ([], [])
