"""Writes records.json with Confluent's serializers. Run it in this directory, after:

    pip install 'confluent-kafka[avro,protobuf,json]' grpcio-tools
"""

import base64
import datetime
import decimal
import importlib
import json
import pathlib
import subprocess
import sys
import tempfile
import uuid
from typing import Any
from unittest import mock

from confluent_kafka import schema_registry as sr
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

PROTO_FILES = {
    "position.proto": 'syntax = "proto3"; package demo; message Position { double lat = 1; double lon = 2; }',
    "event.proto": """syntax = "proto3"; package demo;
import "position.proto"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
message Event {
  string device = 1 [(confluent.field_meta) = {doc: "entity"}]; google.protobuf.Timestamp time = 2; Position position = 3;
  int64 count = 4; uint64 serial = 5; optional int32 floor = 6; Kind kind = 7; repeated string tags = 8; map<int32, float> levels = 9;
  oneof detail { string text = 10; bytes blob = 11; }
  confluent.type.Decimal price = 12; google.protobuf.Int64Value limit = 13;
  enum Kind { VIEW = 0; BUY = 1; }
}
message Envelope { message First {} message Second { string device = 1; } }""",
}
UTC_TIME = datetime.datetime(2026, 3, 1, 10, 0, 0, 123000, datetime.UTC)

schemas: list[dict[str, Any]] = []
records: list[dict[str, Any]] = []
client = sr.SchemaRegistryClient.new_client({"url": "mock://"})
register_in_mock = client.register_schema_full_response


def register_schema(subject: str, schema: Any, *_args: Any, **_kwargs: Any) -> Any:
    """Registers schema and appends it to schemas. A .proto file is stored as source text, which is what a registry returns."""
    registered = register_in_mock(subject, schema)
    entry = {"subject": subject, "version": registered.version, "id": registered.schema_id, "guid": registered.guid, **schema.to_dict()}
    if schema.schema_type == "PROTOBUF":
        entry["schema"] = PROTO_FILES.get(subject, PROTO_FILES["event.proto"])
        # Java's serializer and the registry omit built-in files from the references.
        entry["references"] = [reference for reference in entry.get("references", []) if reference["name"] in PROTO_FILES]
    if entry not in schemas and not subject.startswith(("google/", "confluent/")):
        schemas.append(entry)
    return registered


def add_records(name: str, serializer_type: Any, schema: Any, value: Any) -> None:
    """Serializes value in both framings."""
    for id_serializer in (sr.prefix_schema_id_serializer, sr.header_schema_id_serializer):
        conf = {"schema.id.serializer": id_serializer, "subject.name.strategy": sr.topic_subject_name_strategy}
        arguments = (client, schema) if serializer_type is AvroSerializer else (schema, client)
        context = SerializationContext(name, MessageField.VALUE, [])
        record = {"name": name, "value": base64.b64encode(serializer_type(*arguments, conf=conf)(value, context)).decode()}
        if header := dict(context.headers).get("__value_schema_id"):
            record["header"] = base64.b64encode(header).decode()
        records.append(record)


def build_record_schema(name: str, **fields: Any) -> str:
    return json.dumps({"type": "record", "name": name, "fields": [{"name": key, "type": value} for key, value in fields.items()]})


def build_logical_type(base: str, name: str, **attributes: Any) -> dict[str, Any]:
    return {"type": base, "logicalType": name, **attributes}


def add_avro_records() -> None:
    register_schema("position", sr.Schema(build_record_schema("demo.Position", lat="double", lon="double"), "AVRO"))
    references = [sr.SchemaReference("demo.Position", "position", 1)]
    fields = {"device": "string", "time": build_logical_type("long", "timestamp-millis"), "position": ["null", "demo.Position"]}
    first = sr.Schema(build_record_schema("demo.Event", **fields), "AVRO", references)
    add_records("avro", AvroSerializer, first, {"device": "a", "time": UTC_TIME, "position": {"lat": 51.5, "lon": -0.25}})
    evolved = build_record_schema(
        "demo.Event",
        **fields,
        born=["null", build_logical_type("int", "date")],
        local=build_logical_type("long", "local-timestamp-micros"),
        opens=build_logical_type("int", "time-millis"),
        price=build_logical_type("bytes", "decimal", precision=30, scale=2),
        session=build_logical_type("string", "uuid"),
        kind={"type": "enum", "name": "Kind", "symbols": ["VIEW", "BUY"]},
        values={"type": "array", "items": ["null", "long", "string", "boolean"]},
        levels={"type": "map", "values": "float"},
        blob={"type": "fixed", "name": "Blob", "size": 2},
    )
    add_records("avro-evolved", AvroSerializer, sr.Schema(evolved, "AVRO", references), {
        "device": "b", "time": UTC_TIME, "position": None, "born": datetime.date(1969, 12, 31), "local": UTC_TIME.replace(tzinfo=None),
        "opens": datetime.time(9, 30), "price": decimal.Decimal("-12345678901234567890.05"), "session": uuid.UUID(int=1), "kind": "BUY",
        "values": [None, 2**53 + 1, 'q"', True], "levels": {"y": 0.1, "x": float("nan")}, "blob": b"\xff\x00",
    })


def add_protobuf_records(output_directory: pathlib.Path) -> None:
    from confluent_kafka.schema_registry.confluent import meta_pb2
    from confluent_kafka.schema_registry.confluent.type import decimal_pb2
    from google.protobuf import descriptor_pb2

    imports = descriptor_pb2.FileDescriptorSet()
    for module in (descriptor_pb2, meta_pb2, decimal_pb2):
        imports.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    (output_directory / "imports.pb").write_bytes(imports.SerializeToString())
    for name, text in PROTO_FILES.items():
        (output_directory / name).write_text(text)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=imports.pb", "--python_out=.", *PROTO_FILES]
    subprocess.run(protoc, cwd=output_directory, check=True)
    sys.path[:0] = [str(output_directory)]
    sys.modules.update({name.removeprefix("confluent_kafka.schema_registry."): module for name, module in sys.modules.items()})
    pb = importlib.import_module("event_pb2")
    event = pb.Event(
        device="c", time=UTC_TIME, position={"lat": 51.5}, serial=2**64 - 1, kind="BUY", tags=["x", "y"], levels={2: 0.1, 1: 2},
        blob=b"\xff\x00", price={"value": b"\xfb\x2e", "scale": 2}, limit={"value": 7},
    )
    add_records("protobuf", ProtobufSerializer, pb.Event, event)
    add_records("protobuf-nested", ProtobufSerializer, pb.Envelope.Second, pb.Envelope.Second(device="d"))


with mock.patch.object(client, "register_schema_full_response", register_schema), tempfile.TemporaryDirectory() as directory:
    add_avro_records()
    add_protobuf_records(pathlib.Path(directory))
    add_records("json", JSONSerializer, '{"title": "Event", "type": "object"}', {"device": "e"})
pathlib.Path("records.json").write_text(json.dumps({"schemas": schemas, "records": records}, indent=1) + "\n")
