import subprocess

import pytest

from tests.brokers.queen.outside import path
from tests.brokers.queen.stand_in import losing_first_answer, stand_in
from tests.cli.queenctl.running import fails, ndjson, ok, queenctl
from tests.commands import executable
from tests.contract.driver import unique
from tests.servers.processes import wait_until

pytestmark = pytest.mark.broker("queen")

EXACT = '{"z":123456789012345678901234567890,"a":1.10,"e":1E400,"s":"\\u00e9 é"}'


def test_lines_are_stored_in_order(queen):
    queue = unique("q")
    assert ok("push", queue, stdin=ndjson(range(250))) == "queued=250 duplicate=0 failed=0\n"
    assert queen.payloads(queue) == list(range(250))


def test_a_payload_keeps_its_bytes_through_push_pop_and_tail(queen):
    first, second = unique("q"), unique("q")
    ok("push", first, "--data", EXACT)
    assert EXACT.encode() in queen.raw("GET", path("pop", "queue", first))[1]
    tailed = ok("tail", first, "--from", "all", "-n", 1, "--auto-ack")
    ok("push", second, "--wrapped", stdin=tailed)
    assert f'"data":{EXACT}' in ok("pop", second)


def test_an_indented_payload_is_popped_on_one_line(open_queen):
    queue = unique("q")
    ok("push", queue, "--data", '{\r\n  "a": "x\\ny"\n}')
    assert ok("pop", queue).count("\n") == 1


def test_the_key_beats_the_wrapped_partition_which_beats_the_flag(queen):
    queue = unique("q")
    wrapped = [
        {"data": {"user": {"id": 12345678901}}, "partition": "wrapped"},
        {"data": {"user": {"id": True}}},
        {"data": {"user": {"id": None}}, "partition": "wrapped"},
        {"data": [1]},
    ]
    flags = ["--wrapped", "--partition-key", "user.id", "--partition", "flag"]
    ok("push", queue, *flags, stdin=ndjson(wrapped))
    assert set(queen.partitions(queue)) == {"12345678901", "true", "wrapped", "flag"}


def test_the_transaction_id_names_only_the_first_line(queen):
    queue = unique("q")
    push = ["push", queue, "--transaction-id", "once"]
    assert ok(*push, stdin="1\n2\n") == "queued=2 duplicate=0 failed=0\n"
    assert ok(*push, stdin="1\n2\n") == "queued=1 duplicate=1 failed=0\n"
    assert queen.payloads(queue) == [1, 2, 2]


def test_a_bad_line_says_where_it_is_and_how_to_go_on(queen):
    queue = unique("q")
    error = fails(1, "push", queue, "--batch", 2, stdin="1\n\n2\n3\n{secret\n5\n")
    assert "line 5: not valid JSON" in error
    assert "2 messages already stored" in error
    assert "tail -n +4" in error
    assert "secret" not in error
    assert queen.payloads(queue) == [1, 2]


def test_a_dry_run_and_no_input_touch_nothing(queen):
    queue = unique("q")
    assert "would push 2 messages" in ok("push", queue, "--dry-run", stdin="1\n2\n")
    assert fails(4, "push", queue, stdin="\n \n") == ""
    assert queue not in queen.names()


def test_a_lost_answer_stores_nothing_twice(open_queen):
    queue = unique("q")
    with stand_in({"*": losing_first_answer(open_queen)}) as proxy:
        out = ok("push", queue, "--server", proxy.url, stdin="1\n2\n3\n")
        assert len(proxy.requests) == 2
    assert out == "queued=3 duplicate=0 failed=0\n"
    assert open_queen.payloads(queue) == [1, 2, 3]


def test_a_slow_pipe_is_pushed_without_waiting_for_a_full_batch(open_queen):
    queue = open_queen.create()
    with subprocess.Popen([executable("queenctl"), "push", queue], stdin=subprocess.PIPE) as push:
        push.stdin.write(b"1\n")
        push.stdin.flush()
        wait_until(lambda: open_queen.total(queue) == 1, "the first line")
    assert push.returncode == 0


def test_lines_of_megabytes_are_split_below_the_brokers_limit(open_queen, tmp_path):
    queue, source = unique("q"), tmp_path / "big.ndjson"
    source.write_text(ndjson(["x" * (14 << 20)] * 5))
    assert ok("push", queue, "-f", source) == "queued=5 duplicate=0 failed=0\n"


def test_lines_without_the_partition_key_are_counted(open_queen):
    queue = unique("q")
    keyed = ["push", queue, "--partition-key", "user", "--batch", 1]
    assert "2 lines had no" in queenctl(*keyed, stdin=ndjson([{"usr": 1}, {"user": 1}, 3])).err
    assert queenctl(*keyed, stdin=ndjson([{"user": 2}])).err == ""
    assert open_queen.partitions(queue).keys() == {"Default", "1", "2"}


@pytest.mark.parametrize("name", [".", ".."])
def test_nothing_is_stored_in_a_queue_that_could_never_be_read(open_queen, name):
    bundle = {"operations": [{"type": "push", "items": [{"queue": name, "payload": 1}]}]}
    assert "cannot be addressed" in fails(1, "push", name, "--data", "1")
    assert "cannot be addressed" in fails(1, "tx", "-f", "-", stdin=ndjson([bundle]))
    assert name not in open_queen.names()


def test_tx_refuses_just_the_numbers_that_the_broker_rounds(open_queen):
    def warning(payload):
        item = f'{{"queue":"{queue}","payload":{payload}}}'
        bundle = f'{{"operations":[{{"type":"push","items":[{item}]}}]}}'
        return queenctl("tx", "-f", "-", stdin=bundle).err

    queue = open_queen.create()
    assert warning(f'[{2**64 - 1},{-(2**63)},1.10,1e3,"{10**30}"]') == ""
    assert "would round" in warning(2**64 + 1)
    (kept,) = open_queen.payloads(queue)
    assert kept == [2**64 - 1, -(2**63), 1.1, 1000, str(10**30)]
