"""Writes Avro and reads Parquet and Avro with other libraries than rainband's, for the tests in this folder.

Usage: clients.py COMMAND ARGUMENT... The commands are at the end of this file.
"""

import json
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import every_type
import fastavro
import pyarrow.parquet as pq
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext


def produce(registry, topic, schemas, records):
    """Sends records, each given as an index into `schemas`, a partition and a value."""
    settings = {"subject.name.strategy": topic_subject_name_strategy}
    serializers = [AvroSerializer(registry, schema, conf=settings) for schema in schemas]
    producer = Producer({"bootstrap.servers": "127.0.0.1:9092", "enable.idempotence": True})
    for version, partition, record in records:
        value = serializers[version](record, SerializationContext(topic, MessageField.VALUE))
        producer.produce(topic, value, partition=partition)
    assert producer.flush(60) == 0


def send_keyed(registry, topic, plan):
    """Sends pairs of a key and a value, of which the value may be null. Bytes are given as Latin-1 text."""
    settings = {"subject.name.strategy": topic_subject_name_strategy}
    producer = Producer({"bootstrap.servers": "127.0.0.1:9092", "enable.idempotence": True})

    def serialize(part, datum):
        serializer = AvroSerializer(registry, json.dumps(plan[part]), conf=settings)
        datum = datum.encode("latin-1") if plan[part] == "bytes" else datum
        return serializer(datum, SerializationContext(topic, part))

    for key, value in plan["messages"]:
        producer.produce(topic, serialize(MessageField.VALUE, value), serialize(MessageField.KEY, key), partition=0)
    assert producer.flush(60) == 0


def as_decimal(members):
    """Turns {"decimal": "1.5"} in a plan into that exact number."""
    return Decimal(members["decimal"]) if list(members) == ["decimal"] else members


def connect(url, authority=None):
    return SchemaRegistryClient({"url": url, **({"ssl.ca.location": authority} if authority else {})})


def data_files(folder, extension):
    paths = sorted(Path(folder).rglob(f"*.{extension}"))
    return [path for path in paths if not any(name.startswith("_") for name in path.relative_to(folder).parts)]


def parquet_rows(path):
    return pq.ParquetFile(path).read().to_pylist()


def avro_rows(path):
    with path.open("rb") as file:
        return list(fastavro.reader(file))


def check_every_type(folder):
    readers = {
        "parquet": parquet_rows,
        "avro": avro_rows,
        "jsonl": lambda path: [json.loads(line, parse_float=Decimal) for line in path.open()],
    }
    for extension, read in readers.items():
        for path in data_files(folder, extension):
            for found, right in zip(read(path), every_type.records(extension.removesuffix("l")), strict=True):
                assert list(found) == list(right), path
                for name, value in right.items():
                    if isinstance(value, float) and extension == "jsonl":
                        value = Decimal(repr(value))
                    if extension == "avro":
                        value = every_type.AS_FASTAVRO_READS.get(name, value)
                    assert found[name] == value, (path, name, found[name], value)
                    assert not isinstance(value, Decimal) or str(found[name]) == str(value), (path, name)
            print(path.relative_to(folder).parts[0])
    for path in data_files(folder, "parquet"):
        found = duckdb.sql(
            "select price::text, home.city, counts['a'], grid[3][1] from read_parquet(?)", params=[str(path)]
        )
        assert found.fetchall()[0] == ("19.9900", "Köln", 1, 3)
        columns = pq.ParquetFile(path).metadata.row_group(0)
        assert (columns.column(0).statistics.min, columns.column(0).statistics.max) == (0, 2)


def describe(path):
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return {"codec": fastavro.reader(file).codec, "rows": avro_rows(path)}
    metadata = pq.ParquetFile(path).metadata
    codec = metadata.row_group(0).column(0).compression.lower()
    return {"codec": codec, "rows": parquet_rows(path), "groups": metadata.num_row_groups}


match sys.argv[1:]:
    case ["send-every-type", url, topic]:
        registry = connect(url)
        registry.register_schema("common/address", Schema(json.dumps(every_type.ADDRESS)))
        references = [SchemaReference("geo.Address", "common/address", 1)]
        schema = Schema(json.dumps(every_type.SCHEMA), references=references)
        produce(registry, topic, [schema], [(0, 0, record) for record in every_type.records("avro")])
    case ["print-every-type"]:
        fields = every_type.SCHEMA["fields"]
        whole = [{**field, "type": every_type.ADDRESS} if field["name"] == "home" else field for field in fields]
        print(json.dumps({**every_type.SCHEMA, "fields": whole}))
    case ["check-every-type", folder]:
        check_every_type(folder)
    case ["send", url, topic, plan, *authority]:
        plan = json.loads(Path(plan).read_text(), object_hook=as_decimal)
        produce(connect(url, *authority), topic, [json.dumps(schema) for schema in plan["schemas"]], plan["records"])
    case ["send-keyed", url, topic, plan]:
        send_keyed(connect(url), topic, json.loads(Path(plan).read_text()))
    case ["types", folder]:
        for path in data_files(folder, "parquet"):
            print(*pq.read_schema(path).types)
    case ["duckdb", folder, query]:
        duckdb.read_parquet(f"{folder}/**/*.parquet", union_by_name=True).create_view("t")
        for row in duckdb.sql(query).fetchall():
            print(*row)
    case ["read", folder]:
        paths = sorted(data_files(folder, "parquet") + data_files(folder, "avro"))
        found = json.dumps({str(path.relative_to(folder)): describe(path) for path in paths}, default=str)
        print(json.dumps(json.loads(found, parse_constant=str)))
    case other:
        sys.exit(f"there is no command {other}")
