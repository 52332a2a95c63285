"""Writes Avro, Protobuf and JSON Schema with Confluent's serializers, and checks the Parquet files made of them.

Usage: producers.py send REGISTRY PREFIX | check FOLDER PREFIX. Each topic's name is PREFIX, a dash and a word.
"""

import json
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow.parquet as pq
from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    prefix_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import date_pb2, timeofday_pb2

AT = datetime(2031, 3, 9, 23, 59, 59, 123456, UTC)
SETTINGS = {"subject.name.strategy": topic_subject_name_strategy}

# The descriptors are written out, so that the test needs no protoc.
ADDRESS_FILE = """
    name: "geo/address.proto" package: "geo" syntax: "proto3"
    message_type { name: "Address" field { name: "city" number: 1 type: TYPE_STRING } }"""
ORDER_FILE = """
    name: "shop/order.proto" package: "shop" syntax: "proto3" dependency: "geo/address.proto"
    enum_type { name: "State" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }
    message_type { name: "Key" field { name: "id" number: 1 type: TYPE_INT64 } }
    message_type {
        name: "Order"
        field { name: "id" number: 1 type: TYPE_UINT64 }
        field { name: "home" number: 2 type_name: ".geo.Address" }
        field { name: "state" number: 3 type_name: ".shop.State" }
        field { name: "card" number: 4 type: TYPE_STRING oneof_index: 0 }
        field { name: "points" number: 5 type: TYPE_SINT32 oneof_index: 0 }
        field { name: "stock" number: 6 label: LABEL_REPEATED type_name: ".shop.Order.StockEntry" }
        field { name: "lines" number: 7 label: LABEL_REPEATED type_name: ".shop.Order.Line" }
        field { name: "at" number: 8 type_name: ".google.protobuf.Timestamp" }
        field { name: "wait" number: 9 type_name: ".google.protobuf.Duration" }
        field { name: "note" number: 10 type_name: ".google.protobuf.StringValue" }
        field { name: "more" number: 11 type_name: ".google.protobuf.Struct" }
        field { name: "day" number: 12 type_name: ".google.type.Date" }
        field { name: "opens" number: 13 type_name: ".google.type.TimeOfDay" }
        field {
            name: "price" number: 14 type_name: ".confluent.type.Decimal"
            options { [confluent.field_meta] { params { key: "scale" value: "2" } } }
        }
        field { name: "parent" number: 15 type_name: ".shop.Order.Line" }
        oneof_decl { name: "payment" }
        nested_type {
            name: "StockEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_INT32 } field { name: "value" number: 2 type: TYPE_BOOL }
        }
        nested_type {
            name: "Line"
            field { name: "sku" number: 1 type: TYPE_STRING }
            field { name: "part" number: 2 type_name: ".shop.Order.Line" }
        }
    }"""
LIBRARY = [timestamp_pb2, duration_pb2, wrappers_pb2, struct_pb2, date_pb2, timeofday_pb2, decimal_pb2, meta_pb2]

VISIT_FILE = """
    name: "visit.proto" package: "web" syntax: "proto3" dependency: "geo/address.proto"
    message_type { name: "Ping" }
    message_type {
        name: "Visit"
        field { name: "page" number: 1 type: TYPE_STRING }
        field { name: "from" number: 2 type_name: ".geo.Address" }
    }"""
ADDRESS_TEXT = 'syntax = "proto3"; package geo; message Address { string city = 1; }'
VISIT_TEXT = """
    syntax = "proto3";
    package web;
    import "geo/address.proto";
    message Ping {}
    message Visit { string page = 1; geo.Address from = 2; }"""

PAYMENT = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    ],
}
SIGNUP = {
    "title": "Signup",
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "score": {"type": "number"},
        "at": {"type": "string", "format": "date-time"},
        "referrer": {"type": "string"},
    },
}

NO_ORDER = dict.fromkeys(["home", "card", "points", "at", "wait", "note", "more", "day", "opens", "price", "parent"])
EXPECTED = {
    "avro": [{"id": 1, "amount": Decimal("19.90")}],
    "orders": [
        {
            "id": Decimal(2**64 - 1),
            "home": {"city": "Köln"},
            "state": "PAID",
            "card": None,
            "points": 0,
            "stock": [("-1", True), ("7", False)],
            "lines": [{"sku": "a", "part": '{"sku":"b","part":null}'}],
            "at": AT,
            "wait": Decimal("-1.5"),
            "note": "",
            "more": '{"n":[1,null]}',
            "day": date(1967, 4, 7),
            "opens": time(7, 30).isoformat(),
            "price": Decimal("19.90"),
            "parent": None,
            "key": 11,
        },
        {**NO_ORDER, "id": Decimal(2), "state": "9", "card": "visa", "stock": [], "lines": [], "key": 0},
    ],
    "lines": [{"sku": "c", "part": None}],
    "text": [{"page": "/a", "from": {"city": "Bonn"}}],
    # The schema makes `score` a double and `at` a time, and gives `referrer` a column.
    "json": [{"id": 3, "score": 4.0, "at": AT, "referrer": None}],
}


def message_classes():
    pool = descriptor_pool.Default()
    files = [
        text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in (ADDRESS_FILE, ORDER_FILE, VISIT_FILE)
    ]
    files[1].dependency.extend(module.DESCRIPTOR.name for module in LIBRARY)
    for file in files:
        pool.Add(file)
    names = ["shop.Key", "shop.Order", "shop.Order.Line", "web.Visit"]
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


def send(url, prefix):
    registry = SchemaRegistryClient({"url": url})
    producer = Producer({"bootstrap.servers": "127.0.0.1:9092", "enable.idempotence": True})
    key_class, order_class, line_class, visit_class = message_classes()

    def produce(word, serializer, value, key=None):
        topic = f"{prefix}-{word}"
        if key is not None:
            key = ProtobufSerializer(key_class, registry, SETTINGS)(key, SerializationContext(topic, MessageField.KEY))
        producer.produce(topic, serializer(value, SerializationContext(topic, MessageField.VALUE)), key)

    produce("avro", AvroSerializer(registry, json.dumps(PAYMENT), conf=SETTINGS), EXPECTED["avro"][0])
    signup = {"id": 3, "score": 4, "at": AT.isoformat()}
    produce("json", JSONSerializer(json.dumps(SIGNUP), registry, conf=SETTINGS), signup)

    # The serializer registers these schemas and their references as descriptors in Base64.
    order = order_class(id=2**64 - 1, home={"city": "Köln"}, state="PAID", points=0, stock={7: False, -1: True})
    order.lines.add(sku="a").part.sku = "b"
    order.at.FromDatetime(AT)
    order.wait.FromTimedelta(timedelta(seconds=-1.5))
    order.note.value = ""
    order.more.update({"n": [1, None]})
    order.day.MergeFrom(date_pb2.Date(year=1967, month=4, day=7))
    order.opens.MergeFrom(timeofday_pb2.TimeOfDay(hours=7, minutes=30))
    order.price.MergeFrom(decimal_pb2.Decimal(value=(1990).to_bytes(2), scale=2))
    orders = ProtobufSerializer(order_class, registry, SETTINGS)
    produce("orders", orders, order, key_class(id=11))
    produce("orders", orders, order_class(id=2, state=9, card="visa"), key_class(id=0))
    produce("lines", ProtobufSerializer(line_class, registry, SETTINGS), line_class(sku="c"))

    # Java's serializer registers text. Python's cannot, so it is given the id of a text that is registered here.
    registry.register_schema(f"{prefix}-address", Schema(ADDRESS_TEXT, "PROTOBUF"))
    references = [SchemaReference("geo/address.proto", f"{prefix}-address", 1)]
    text_id = registry.register_schema(f"{prefix}-visit", Schema(VISIT_TEXT, "PROTOBUF", references))
    assert "message Visit" in SchemaRegistryClient({"url": url}).get_schema(text_id).schema_str

    def with_text_id(payload, context, schema_id):
        schema_id.id = text_id
        return prefix_schema_id_serializer(payload, context, schema_id)

    visits = ProtobufSerializer(visit_class, registry, {**SETTINGS, "schema.id.serializer": with_text_id})
    produce("text", visits, visit_class(**EXPECTED["text"][0]))
    assert producer.flush(60) == 0


def check(folder, prefix):
    for word, rows in EXPECTED.items():
        found = pq.read_table(f"{folder}/{prefix}-{word}").to_pylist()
        assert found == rows, (word, found)
        print(word)
    query = "select id::text, home.city, stock['-1'], price::text, more->>'$.n[0]' from read_parquet(?) where key = 11"
    found = duckdb.sql(query, params=[f"{folder}/{prefix}-orders/*.parquet"]).fetchall()
    assert found == [("18446744073709551615", "Köln", True, "19.90", "1")], found


match sys.argv[1:]:
    case ["send", url, prefix]:
        send(url, prefix)
    case ["check", folder, prefix]:
        check(folder, prefix)
    case other:
        sys.exit(f"there is no command {other}")
