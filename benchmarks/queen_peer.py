"""The peer of benchmarks/queen.py: the same two jobs, written on the makers' Python client."""

import asyncio
import itertools
import json
import sys

from queen import Queen

KEYS = (
    "partition",
    "transactionId",
    "partitionId",
    "consumerGroup",
    "createdAt",
    "data",
    "leaseId",
)


async def push(client, name, batch):
    queue = client.queue(name)
    while lines := list(itertools.islice(sys.stdin.buffer, batch)):
        await queue.push([{"data": json.loads(line)} for line in lines])


async def tail(client, name, batch, count):
    async def write(messages):
        lines = ({key: message[key] for key in KEYS} for message in messages)
        sys.stdout.write("".join(json.dumps(line) + "\n" for line in lines))
        sys.stdout.flush()

    reader = client.queue(name).group("bench").subscription_mode("all")
    await reader.batch(batch).limit(count).auto_ack(True).consume(write)


async def main(job, url, name, *numbers):
    async with Queen(url) as client:
        await {"push": push, "tail": tail}[job](client, name, *map(int, numbers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
