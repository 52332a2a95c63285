"""Records with every Avro type, and the values that each output format must hold. clients.py sends and checks them."""

import base64
import json
import math
import struct
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

ID = uuid.UUID("123e4567-e89b-12d3-a456-426614174000")
MOMENT = datetime(2031, 3, 9, 23, 59, 59, 123456, UTC)
MILLIS = MOMENT.replace(microsecond=123000)
NANOS = 1930867199123456789
LONG = Decimal("12345678901234567890.1234")
WIDE = Decimal("-" + "9" * 48 + ".01")


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": own, "type": kind} for own, kind in fields.items()]}


def same(value, text=None):
    """A value that is unchanged in Parquet, and is `text` in JSON if that is given."""
    return value, value, value if text is None else text


def as_text(value, text):
    """A value that is `text` in both Parquet and JSON."""
    return value, text, text


def blob(value):
    return same(value, base64.b64encode(value).decode())


# This schema is registered under its own subject, and the main schema refers to it.
ADDRESS = record("geo.Address", city="string", zip=["null", "int"])
HOME = {"city": "Köln", "zip": None}
CHAIN = {"n": 1, "next": {"n": 2, "next": {"n": 3, "next": None}}}

# Each field's type, followed by a triple for each record: the value as sent, in Parquet, and in JSON.
FIELDS = {
    "id": ("long", same(0), same(1), same(2)),
    "nothing": ("null", same(None)),
    "flag": ("boolean", same(True), same(False)),
    "small": ("int", same(-(2**31)), same(2**31 - 1)),
    "large": ("long", same(-(2**63)), same(2**63 - 1)),
    "single": ("float", same(1.5), same(-math.inf, "-Infinity")),
    "real": ("double", same(0.1), same(1e300), same(math.inf, "Infinity")),
    # The Base64 of the first value begins with `0x`, and must not be taken for hexadecimal.
    "raw": ("bytes", blob(b"\xd3\x1a\x00"), blob(b"")),
    "text": ("string", same('é\n"\U0001f327\0'), same("")),
    "four": ({"type": "fixed", "name": "Four", "size": 4}, blob(b"\x00\xff\x01\x02")),
    "suit": ({"type": "enum", "name": "Suit", "symbols": ["HEARTS", "CLUBS"]}, same("CLUBS"), same("HEARTS")),
    "price": (
        logical("bytes", "decimal", precision=24, scale=4),
        *map(same, [Decimal("19.9900"), Decimal("-0.0001"), LONG]),
    ),
    "fixed_price": (
        {**logical("fixed", "decimal", precision=24, scale=4, size=11), "name": "Price"},
        *map(same, [Decimal("19.9900"), Decimal("-0.0001"), LONG]),
    ),
    "cents": (logical("bytes", "decimal", precision=5, scale=2), same(Decimal("-999.99"))),
    "wide": (logical("bytes", "decimal", precision=50, scale=2), (WIDE, str(WIDE), WIDE)),
    "big": (logical("bytes", "big-decimal"), (b"\x04\x30\x39\x06", "12.345", Decimal("12.345"))),
    "key": (logical("string", "uuid"), (ID, str(ID), str(ID))),
    "fixed_key": ({**logical("fixed", "uuid", size=16), "name": "Key"}, (ID.bytes, str(ID), str(ID))),
    "day": (logical("int", "date"), same(date(1969, 12, 31), "1969-12-31"), same(date(9999, 12, 31), "9999-12-31")),
    "time_ms": (logical("int", "time-millis"), as_text(time(23, 59, 59, 999000), "23:59:59.999")),
    "time_us": (logical("long", "time-micros"), as_text(time(0, 0, 0, 1), "00:00:00.000001")),
    "at_ms": (logical("long", "timestamp-millis"), same(MILLIS, "2031-03-09T23:59:59.123Z")),
    "at_us": (logical("long", "timestamp-micros"), same(MOMENT, "2031-03-09T23:59:59.123456Z")),
    "at_ns": (logical("long", "timestamp-nanos"), as_text(NANOS, "2031-03-09T23:59:59.123456789Z")),
    "local_ms": (
        logical("long", "local-timestamp-millis"),
        same(MILLIS.replace(tzinfo=None), "2031-03-09T23:59:59.123"),
    ),
    "local_us": (
        logical("long", "local-timestamp-micros"),
        same(MOMENT.replace(tzinfo=None), "2031-03-09T23:59:59.123456"),
    ),
    "local_ns": (logical("long", "local-timestamp-nanos"), as_text(NANOS, "2031-03-09T23:59:59.123456789")),
    "span": (
        {**logical("fixed", "duration", size=12), "name": "Span"},
        (struct.pack("<3I", 1, 2, 3004), "P1M2DT3.004S", "P1M2DT3.004S"),
    ),
    "note": (["string", "null"], same(None), same("given")),
    "either": (
        ["null", "long", "string"],
        (7, {"member0": 7, "member1": None}, 7),
        ("x", {"member0": None, "member1": "x"}, "x"),
        same(None),
    ),
    "tags": ({"type": "array", "items": ["null", "string"]}, same(["a", None]), same([])),
    "grid": ({"type": "array", "items": {"type": "array", "items": "int"}}, same([[1, 2], [], [3]])),
    "counts": ({"type": "map", "values": "long"}, ({"a": 1}, [("a", 1)], {"a": 1}), ({}, [], {})),
    "home": ("geo.Address", same(HOME)),
    "work": (["null", "geo.Address"], same(None), same({"city": "", "zip": 5})),
    "empty": (record("Empty"), ({}, "{}", {})),
    "chain": (
        record("Link", n="int", next=["null", "Link"]),
        (CHAIN, {"n": 1, "next": json.dumps(CHAIN["next"], separators=(",", ":"))}, CHAIN),
    ),
}
AS_FASTAVRO_READS = {"span": timedelta(days=32, milliseconds=3004)}
SCHEMA = record("shop.Order", **{name: kind for name, (kind, *_) in FIELDS.items()})
# An explicit null must not be replaced by this default.
next(field for field in SCHEMA["fields"] if field["name"] == "note")["default"] = "none given"


def records(form):
    index = ["avro", "parquet", "json"].index(form)
    return [{name: values[n % len(values)][index] for name, (_, *values) in FIELDS.items()} for n in range(3)]
