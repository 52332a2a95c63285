"""Writes messages for `framings.rs` with fastavro and Confluent's serializers, as lines of local mode's input.

Usage:
  framings.py avro SCHEMA          one order in each binary framing, and two in each container
  framings.py avro-json SCHEMA     two orders in Avro's JSON encoding
  framings.py avro-headers URL SCHEMA   an order and its key, whose GUIDs are in headers
  framings.py json-schema URL      two customers: one behind a frame, and one whose GUID is in a header
  framings.py debezium URL         an insert and a delete, with a schema like that of Confluent's JsonSchemaConverter
  framings.py read-container BASE64     prints the records of a container
"""

import base64
import io
import json
import sys
import uuid
import zlib
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from fastavro.schema import fingerprint, to_parsing_canonical_form


def text(data):
    return base64.b64encode(data).decode()


def send(value, key=None, headers=()):
    message = {"value_base64": text(value), "headers_base64": [[name, text(data)] for name, data in headers]}
    print(json.dumps(message | ({"key_base64": text(key)} if key else {})))


def order(number):
    return {
        "id": number,
        "buyer": {"email": f"ada{number}@example.com", "tag": b"\x00\xff"},
        "seller": None,
        "state": "PAID",
        "at": datetime(2031, 3, 9, tzinfo=UTC),
        "prices": {"net": [Decimal("19.99")]},
    }


def avro(path):
    schema = json.loads(Path(path).read_text())

    def bare(number):
        fastavro.schemaless_writer(out := io.BytesIO(), schema, order(number))
        return out.getvalue()

    send(bare(0))
    send(b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")) + bare(1))
    send(b"\x03\x00" + uuid.uuid4().bytes + bare(2))
    send(b"\x03\x05" + uuid.uuid4().bytes + zlib.compress(bare(3)))
    send(bare(4), headers=[("__value_schema_id", b"\x01" + uuid.uuid4().bytes)])
    for first, codec in [(5, "null"), (7, "deflate"), (9, "bzip2")]:
        # Each record ends a block.
        fastavro.writer(out := io.BytesIO(), schema, [order(first), order(first + 1)], codec=codec, sync_interval=1)
        send(out.getvalue())


def avro_json(path):
    for number in range(2):
        fastavro.json_writer(out := io.StringIO(), json.loads(Path(path).read_text()), [order(number)])
        send(out.getvalue().encode())


def avro_headers(url, path):
    registry = SchemaRegistryClient({"url": url})
    headers = []

    def serialize(schema, part, value):
        serializer = AvroSerializer(registry, schema, conf={"schema.id.serializer": header_schema_id_serializer})
        return serializer(value, SerializationContext("orders", part, headers))

    value = serialize(Path(path).read_text(), MessageField.VALUE, order(0))
    send(value, serialize('"long"', MessageField.KEY, 25), headers)


def json_schema(url):
    registry = SchemaRegistryClient({"url": url})
    city = {"definitions": {"City": {"type": "object", "properties": {"name": {"type": "string"}}}}}
    registry.register_schema("city", Schema(json.dumps(city), "JSON"))
    price = {"type": "string", "title": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}
    properties = {
        "id": {"type": "integer"},
        "score": {"type": "number"},
        "never_sent": {"type": ["null", "boolean"]},
        "day": {"type": "string", "format": "date"},
        "code": {"type": "string"},
        "city": {"$ref": "city.json#/definitions/City"},
        "price": {"oneOf": [{"type": "null"}, price]},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        "free": {"type": "object"},
    }
    schema = Schema(
        json.dumps({"title": "Customer", "type": "object", "properties": properties}),
        "JSON",
        [SchemaReference("city.json", "city", 1)],
    )
    customer = {"score": 1, "day": "2031-03-09", "code": "2031-03-09", "city": {"name": "Oslo"}}
    customer |= {"price": "B88=", "counts": {"a": 1}, "free": {"x": True}}
    for number, conf in enumerate([{}, {"schema.id.serializer": header_schema_id_serializer}]):
        context = SerializationContext("customers", MessageField.VALUE, headers := [])
        send(JSONSerializer(schema, registry, conf=conf)({"id": number} | customer, context), headers=headers)


def debezium(url):
    def struct(**fields):
        properties = {name: kind | {"connect.index": index} for index, (name, kind) in enumerate(fields.items())}
        return {"type": "object", "properties": dict(sorted(properties.items()))}

    def optional(kind):
        return {"oneOf": [{"type": "null"}, kind]}

    def named(kind, name):
        return {"type": kind, "title": name}

    integer, string = {"type": "integer"}, {"type": "string"}
    row = struct(
        id=integer,
        state=string | {"default": "new"},
        born=optional(named("integer", "io.debezium.time.Date")),
        seen=optional(named("integer", "io.debezium.time.MicroTimestamp")),
        price=optional(
            named("string", "org.apache.kafka.connect.data.Decimal") | {"connect.parameters": {"scale": "2"}}
        ),
        ratio=optional(struct(scale=integer, value=string) | {"title": "io.debezium.data.VariableScaleDecimal"}),
    )
    event = struct(before=optional(row), after=optional(row), source=struct(connector=string, lsn=integer), op=string)
    registry = SchemaRegistryClient({"url": url})

    def serialize(schema, part, value):
        return JSONSerializer(json.dumps(schema), registry)(value, SerializationContext("rows", part))

    after = {
        "id": 1,
        "state": "paid",
        "born": -1000,
        "seen": 1000,
        "price": "B88=",
        "ratio": {"scale": 5, "value": "AeJA"},
    }
    # PostgreSQL sends only the key of a deleted row, and Debezium fills in the required columns.
    before = dict.fromkeys(after) | {"id": 1, "state": "new"}
    for images in [{"op": "c", "before": None, "after": after}, {"op": "d", "before": before, "after": None}]:
        value = serialize(event, MessageField.VALUE, images | {"source": {"connector": "postgresql", "lsn": 7}})
        send(value, serialize(struct(id=integer), MessageField.KEY, {"id": 1}))


def read_container(data):
    print(json.dumps(list(fastavro.reader(io.BytesIO(base64.b64decode(data)))), default=str))


globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
