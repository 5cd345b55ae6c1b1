"""Plays Queen 2: a real 1.3.0 broker, behind the differences that Queen 2's source shows."""

import json
from contextlib import contextmanager

from tests.brokers.queen.outside import EPOCH
from tests.brokers.queen.stand_in import relay, stand_in

HEALTH = {"status": "healthy", "engine": "raft", "raft": {}, "version": "2.7.0"}
LARGEST_PAGE = 1000
PARTITION_NUMBER = "7"


class _SecondLine:
    """`options` are those of every queue. A partition's number stands for the last one listed."""

    def __init__(self, outside):
        self.outside = outside
        self.relay = relay(outside)
        self.options = {"retentionSinkHold": "", "retentionSinkHoldMaxSeconds": 0}
        self.numbered = None

    def other(self, request):
        request.path = request.path.replace(f"/{PARTITION_NUMBER}/", f"/{self.numbered}/")
        if "limit" in request.query:
            request.query["limit"] = min(int(request.query["limit"]), LARGEST_PAGE)
        status, body = self.relay(request)
        if status == 200 and request.method == "GET" and b'"totals"' in body:
            return json.loads(body) | {"options": self.options}
        return status, body

    def dlq(self, request):
        page = json.loads(self.other(request)[1])
        for row in page["messages"]:
            self.numbered, row["partitionId"] = row["partitionId"], PARTITION_NUMBER
        return page

    def configure(self, request):
        body = json.loads(request.body)
        if body["options"].get("retentionSinkHoldMaxSeconds") == 0:
            return 400, {"error": "retentionSinkHoldMaxSeconds must be between 60 and 31536000"}
        if body.get("mode") == "replace":
            self.options.clear()
        self.options |= body["options"]
        return {"configured": True, "options": self.options}

    def analytics(self, request):
        """Everything's total, whichever queue and time were asked for."""
        return {"dataPoints": [{"messages": sum(map(self.outside.total, self.outside.names()))}]}

    def fetch(self, request):
        return {"entries": [self._entry(**each) for each in json.loads(request.body)["entries"]]}

    def _entry(self, queue, partition, offset, maxBytes):  # noqa: N803
        where = {"queue": queue, "partition": partition, "from": EPOCH, "limit": 10**6}
        rows = self.outside.get("messages", **where)["messages"][::-1]
        start = sum(not row["payloadAvailable"] for row in rows)
        entry = {"records": [], "highWatermark": len(rows), "logStartOffset": start}
        if not start <= offset <= len(rows):
            return entry | {"error": "OFFSET_OUT_OF_RANGE"}
        for number, row in enumerate(rows[offset : offset + min(maxBytes, LARGEST_PAGE)], offset):
            moment = row["createdAt"].replace("Z", "417Z")
            record = {"offset": number, "payload": row["data"], "ts": moment}
            entry["records"].append(record | {"transactionId": row["transactionId"]})
        return entry


@contextmanager
def second_line(outside, fetch=True):
    """Without `fetch`, as behind a proxy that hides that route."""
    line = _SecondLine(outside)
    routes = {
        "*": line.other,
        "GET /health": HEALTH,
        "GET /dlq": line.dlq,
        "POST /configure": line.configure,
        "GET /status/analytics": line.analytics,
    }
    with stand_in(routes | ({"POST /fetch": line.fetch} if fetch else {})) as server:
        server.options = line.options
        yield server
