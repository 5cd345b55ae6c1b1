"""Apicurio gives the verdicts, srfake the deletes and references, and a stub the odd replies."""

import json

import pytest

from mqops.brokers.model import (
    CompatibilityVerdict,
    Message,
    Schema,
    SchemaDeletion,
    SchemaReference,
    Topic,
)
from mqops.support import errors
from mqops.support.http import basic_auth
from mqops.support.pins import PinStore
from tests.contract.driver import unique
from tests.http_stub import stub
from tests.servers.apicurio import call
from tests.servers.certificates import Authority
from tests.servers.processes import free_port

real = pytest.mark.broker("kafka")
ID = {"name": "id", "type": "long"}
NOTE = {"name": "note", "type": "string", "default": ""}


def avro(subject, *fields, references=(), name="Order"):
    text = json.dumps({"type": "record", "name": name, "fields": list(fields)})
    return Schema(subject, text, "AVRO", references=references)


@pytest.fixture
def registry(connect):
    def build(url, **settings):
        return connect(f"127.0.0.1:{free_port()}", kafkaSchemaRegistryUrl=url, **settings)

    return build


@pytest.fixture
def subject():
    return unique("subject")


@real
def test_verdicts_come_from_the_registry(registry, apicurio_server, subject):
    ours = registry(apicurio_server.url)
    assert ours.schema_versions(subject) == []
    for version, schema in [(1, avro(subject, ID)), (2, avro(subject, ID, NOTE))]:
        assert ours.register_schema(schema).version == version
    assert ours.register_schema(avro(subject, ID)).version == 1
    assert ours.check_schema(avro(subject, NOTE), None) == CompatibilityVerdict(True)
    breaking = avro(subject, ID, {"name": "total", "type": "long"})
    assert not ours.check_schema(breaking, None).compatible
    with pytest.raises(errors.ValidationError) as refusal:
        ours.register_schema(breaking)
    assert "total" in refusal.value.suggestion
    assert "total" not in str(refusal.value)
    with pytest.raises(errors.ValidationError):
        ours.register_schema(Schema(subject, "{ not a schema", "AVRO"))
    with pytest.raises(errors.NotFoundError):
        ours.get_schema(subject, 3)
    assert call(f"{apicurio_server.url}/subjects/{subject}/versions") == [1, 2]


@real
def test_a_transitive_level_checks_every_version(registry, apicurio_server, subject):
    ours = registry(apicurio_server.url)
    for fields in [(ID,), (ID, NOTE)]:
        ours.register_schema(avro(subject, *fields))
    level = {"compatibility": "BACKWARD_TRANSITIVE"}
    call(f"{apicurio_server.url}/config/{subject}", "PUT", level)
    needs_note = avro(subject, ID, {"name": "note", "type": "string"})
    assert not ours.check_schema(needs_note, None).compatible
    with pytest.raises(errors.ValidationError):
        ours.register_schema(needs_note)


@real
@pytest.mark.parametrize(("server", "has_soft_delete"), [("apicurio", False), ("srfake", True)])
def test_a_deletion_says_what_really_happened(registry, request, subject, server, has_soft_delete):
    url = request.getfixturevalue(f"{server}_server").url
    ours = registry(url)
    for fields in [(ID,), (ID, NOTE)]:
        ours.register_schema(avro(subject, *fields))
    assert ours.delete_schema(ours.preview_schema_deletion(subject, 2, True)).permanent
    assert call(f"{url}/subjects/{subject}/versions?deleted=true") == [1]

    soft = ours.preview_schema_deletion(subject, None, False)
    assert "permanent" in soft.preflight.warnings[0]
    assert ours.delete_schema(soft).permanent != has_soft_delete
    assert subject not in call(f"{url}/subjects")
    if has_soft_delete:
        assert ours.delete_schema(ours.preview_schema_deletion(subject, None, True)).permanent
    assert subject not in call(f"{url}/subjects?deleted=true")


@real
def test_a_subject_that_grew_since_the_preview_is_not_deleted(registry, srfake_server, subject):
    ours = registry(srfake_server.url)
    ours.register_schema(avro(subject, ID))
    deletion = ours.preview_schema_deletion(subject, None, False)
    ours.register_schema(avro(subject, ID, NOTE))
    with pytest.raises(errors.ConflictError):
        ours.delete_schema(deletion)
    assert call(f"{srfake_server.url}/subjects/{subject}/versions") == [1, 2]


@real
def test_a_record_finds_its_schema_and_all_that_it_refers_to(registry, srfake_server, subject):
    ours = registry(srfake_server.url)
    texts = {f"{name}.proto": f"// {subject}\nmessage {name} {{}}" for name in "ABC"}
    references = ()
    for name, text in texts.items():
        top = ours.register_schema(Schema(subject + name, text, "PROTOBUF", references=references))
        references = (SchemaReference(name, subject + name, 1),)
    frame = b"\0" + top.id.to_bytes(4)
    message = Message(key=frame + b"\0rest", body=frame + b"\4\2\6rest")
    for key, indexes in [(True, (0,)), (False, (1, 3))]:
        encoded = ours.encoding_of(Topic("t", 1), message, key)
        assert (encoded.message_indexes, encoded.payload) == (indexes, b"rest")
        assert {**encoded.imports, "C.proto": encoded.schema.text} == texts
    for plain in (None, b"", b"\0\0", b'{"a": 1}'):
        assert ours.encoding_of(Topic("t", 1), Message(body=plain), False) is None
    for broken in (frame, frame + b"\x7e", b"\0\x7f\xff\xff\xffunknown"):
        with pytest.raises(errors.ValidationError):
            ours.encoding_of(Topic("t", 1), Message(body=broken), False)


@pytest.mark.parametrize("body", [b"", b"<html>", {}, [], {"is_compatible": "true"}, True])
def test_an_unreadable_reply_is_never_a_verdict(registry, body):
    with stub(lambda request: (200, body)) as url, pytest.raises(errors.BackendError):
        registry(url).check_schema(avro("s", ID), 1)


def test_a_check_sends_the_references_and_brings_the_reasons(registry):
    def answer(request):
        sent = json.loads(request.body)["references"]
        reasons = [f"{request.path} with {each['subject']} {each['version']}" for each in sent]
        return 200, {"is_compatible": False, "messages": reasons}

    schema = avro("a/b", ID, references=(SchemaReference("Address", "address", 1),))
    with stub(answer) as url:
        verdict = registry(url).check_schema(schema, 2)
    reason = "/compatibility/subjects/a%2Fb/versions/2?verbose=true with address 1"
    assert verdict == CompatibilityVerdict(False, (reason,))


def test_a_404_from_something_else_is_not_a_missing_subject(registry):
    wrong_path = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
    with stub(lambda request: wrong_path) as url, pytest.raises(errors.BackendError):
        registry(url).schema_versions("s")


def test_a_half_done_delete_is_reported_as_such(registry):
    deletes = []

    def answer(request):
        if request.command == "GET":
            return 200, [1] if deletes and "deleted" not in request.path else [1, 2]
        deletes.append(request.path)
        return (500, {"error_code": 50001}) if "permanent" in request.path else (200, 2)

    with stub(answer) as url, pytest.raises(errors.PartialFailureError) as failure:
        registry(url).delete_schema(SchemaDeletion("s", (2,), False, True))
    assert deletes == ["/subjects/s/versions/2", "/subjects/s/versions/2?permanent=true"]
    assert failure.value.details["succeeded"] == ["the soft delete"]
    assert failure.value.details["failed"] == ["the permanent delete"]


def test_the_registry_is_pinned_before_it_gets_the_password(registry, tmp_path):
    authority, pins, seen = Authority(tmp_path), PinStore([tmp_path / "pins"], print), []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return (200, ["s"]) if seen[-1] in basic_auth("u", "right").values() else (401, b"")

    def subjects(url, password):
        login = {"kafkaSchemaRegistryUsername": "u", "kafkaSchemaRegistryPassword": password}
        ours = registry(url, pins=pins, kafkaSchemaRegistryCaFile=authority.cert, **login)
        return ours.list_subjects()

    with stub(answer, authority.issue("first")) as first:
        assert subjects(first, "right") == ["s"]
        with pytest.raises(errors.AuthError, match="401"):
            subjects(first, "wrong")
    (pin,) = pins.pins()
    with stub(answer, authority.issue("second")) as second:
        pin.path.write_text(pin.line().replace(pin.address, second.removeprefix("https://")))
        with pytest.raises(errors.AuthError, match="has changed"):
            subjects(second, "right")
    assert len(seen) == 2
