"""The settings of a `files` context."""

from mqops.brokers.backend import BackendSpec, Setting

SPEC = BackendSpec(
    name="files",
    settings=[Setting("filesDirectory", "--directory", "Directory that holds the topics.")],
    addresses=lambda connection: [],
    backend="mqops_files.backend:FilesBackend",
    example={"filesDirectory": "topics"},
)
