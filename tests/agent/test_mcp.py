"""The MCP server as a real process, driven by the SDK's own client."""

import asyncio
import json
import os
import re
import shlex

import pytest
from mcp import Client, StdioServerParameters

from tests.approvers import require_signatures
from tests.commands import executable, mqgov


def converse(tmp_path, conversation):
    words = ["mcp", "--contexts", "test", "--plan-dir", str(tmp_path / "plans")]
    server = StdioServerParameters(command=executable("mqgov"), args=words, env=dict(os.environ))

    async def run():
        async with Client(server) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, {"context": "test", **arguments})
                return (
                    json.loads(result.content[0].text)
                    if result.is_error
                    else result.structured_content
                )

            return await conversation(client, call)

    return asyncio.run(run())


def property_names(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
    for value in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(value, dict | list):
            yield from property_names(value)


def test_an_agent_can_read_and_preview_and_nothing_more(broker, tmp_path):
    topic, _ = broker.topic(5)
    group = broker.group(topic, consumed=1)
    dlq, _ = broker.driver.dead_letter(broker.records(2))
    broker.add_context("hidden")
    reset = {"action": "group reset-offset", "group": group, "topic": topic, "to": "latest"}
    mirror = {"action": "message mirror", "topic": topic, "to_context": "hidden", "to_topic": topic}
    before = broker.driver.inventory()

    async def conversation(client, call):
        tools = (await client.list_tools()).tools
        writing = {tool.name for tool in tools if not tool.annotations.read_only_hint}
        assert writing == {"propose_plan", "apply_plan"}
        for tool in tools:
            assert tool.output_schema["type"] == "object"
            names = " ".join(property_names(tool.input_schema))
            assert not re.search("ticket|allow|yes|confirm|file|path|reveal|backup|contains", names)

        assert (await call("list_topics", pattern=topic))["total"] == 1
        assert (await call("describe_topic", topic=topic))["messages"] == 5
        assert (await call("get_topic_config", topic=topic))["settings"]
        assert (await call("list_groups", pattern=group))["total"] == 1
        assert (await call("list_lags", pattern=group))["items"][0]["lag"] == 4
        assert (await call("describe_group", group=group))["diagnosis"]
        assert (await call("group_lag", group=group))["total"] == 4
        assert (await call("list_dlqs"))["total"] >= 1
        assert (await call("peek_dlq", name=dlq))["total"] == 2
        assert (await call("search_messages", topic=topic, key="key-2"))["count"] == 1
        peeked = await call("peek_messages", topic=topic)
        assert (peeked["count"], "body" in peeked["messages"][0]) == (5, False)
        assert (await call("preview_change", change=reset))["details"]["skipped"] == 4
        one_letter = {"action": "dlq purge", "dlq": dlq, "key": "key-5"}
        assert (await call("preview_change", change=one_letter))["details"]["total"] == 1

        proposed = await call("propose_plan", change=reset)
        refusals = [
            (await call("apply_plan", plan=proposed["plan"]), "AUTHORIZATION_REQUIRED"),
            (await call("apply_plan", plan=proposed["plan"], ticket="OPS-1"), "USAGE_ERROR"),
            (await call("apply_plan", plan="../../somewhere"), "USAGE_ERROR"),
            (await call("peek_messages", topic=topic, reveal=True), "USAGE_ERROR"),
            (await call("preview_change", change=one_letter | {"dead_reason": ""}), "USAGE_ERROR"),
            (await call("preview_change", change={"action": "undo", "id": None}), "USAGE_ERROR"),
            (await call("list_topics", context="hidden"), "AUTHORIZATION_REQUIRED"),
            (await call("preview_change", change=mirror), "AUTHORIZATION_REQUIRED"),
            (await call("list_acls"), "NOT_IMPLEMENTED"),
        ]
        assert [answer["error"]["code"] for answer, _ in refusals] == [code for _, code in refusals]

    converse(tmp_path, conversation)
    assert broker.driver.inventory() == before


@pytest.mark.broker("system")
def test_an_agent_applies_a_plan_once_a_person_has_signed_it(broker, tmp_path):
    topic, _ = broker.topic(3)
    key = require_signatures(broker, tmp_path)

    async def conversation(client, call):
        proposed = await call("propose_plan", change={"action": "topic purge", "topic": topic})
        file = shlex.split(proposed["nextStep"].partition("mqgov plan approve ")[2])[0]
        assert mqgov("plan", "approve", file, "--key", key, "--ticket", "OPS-3").status == 0
        assert (await call("apply_plan", plan=proposed["plan"]))["details"]["total"] == 3
        assert (
            "applied before"
            in (await call("apply_plan", plan=proposed["plan"]))["error"]["message"]
        )

    converse(tmp_path, conversation)
    assert broker.driver.stored(topic) == []


def test_the_server_needs_its_contexts_named():
    assert mqgov("mcp").status == 1
    assert mqgov("mcp", "--contexts", "missing").status == 1
