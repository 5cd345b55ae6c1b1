"""What the contract suite needs: the server, and a client that shares no code with the backend."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests.contract.driver import Driver, Record


@contextmanager
def start(directory):
    flags = ["--backend", "files", "--directory", str(directory)]
    yield SimpleNamespace(directory=directory, context_flags=flags)


class FilesDriver(Driver):
    keeps = frozenset({"binary bodies", "empty bodies"})

    def create_topic(self, name, partitions=1):
        (self.server.directory / name).touch()

    def topic_names(self):
        return [path.name for path in self.server.directory.iterdir()]

    def send(self, topic, records):
        with (self.server.directory / topic).open("a") as file:
            file.writelines(f"{time.time()} {record.body.hex()}\n" for record in records)

    def stored(self, topic):
        lines = (self.server.directory / topic).read_text().splitlines()
        return [Record(bytes.fromhex(line.partition(" ")[2])) for line in lines]

    def inventory(self):
        return {name: self.stored(name) for name in self.topic_names()}

    def feature_names(self):
        return {"type=file"}, set()


DRIVER = FilesDriver
