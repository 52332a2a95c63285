"""Benchmarks Protobuf to Parquet against Avro to Parquet, on the same records. It is also a part of compare.py."""

import argparse
import json
import struct
import sys
import tempfile
from collections.abc import Iterator

from measure import TOPOLOGY, Cost, Figure, check, cpu_ratios, figure_of_ratios, fresh_name, measure, settings
from to_parquet import FRAME, AvroTopic, line, read
from topics import Topic, digest

RECORDS = 2_000_000
FIRST_MESSAGE = b"\0"
AS_PROTOBUF = ("parse.format=protobuf", "parse.schema=click.proto")


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field(number: int, value: float | str | bytes) -> bytes:
    """Encodes a field whose number is below 16. Like any proto3 encoder, it leaves a zero out."""
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return bytes([number << 3 | 2]) + varint(len(value)) + value
    if not value:
        return b""
    if isinstance(value, int):
        return bytes([number << 3]) + varint(value)
    return bytes([number << 3 | 1]) + struct.pack("<d", value)


def encode(value: str) -> bytes:
    """Encodes a JSON click as the message of click.proto."""
    click = json.loads(value)
    seconds, millis = divmod(click["at"], 1000)
    at = field(1, seconds) + field(2, millis * 1_000_000)
    cart = field(1, click["cart"]["items"]) + field(2, click["cart"]["total"])
    single = [at, click["user_id"], click["page"], click["id"], click["country"], click["agent"], cart]
    fields = [*enumerate(single, 1), *((8, tag) for tag in click["tags"]), (9, click["paid"])]
    return b"".join(field(number, value) for number, value in fields)


class ProtobufTopic(Topic):
    """A topic of clicks that are encoded as Protobuf, behind Confluent's header."""

    @property
    def name(self) -> str:
        return f"bench-protobuf-{self.records}-{self.partitions}"

    def payloads(self) -> Iterator[tuple[str, str | bytes]]:
        return ((key, FRAME + FIRST_MESSAGE + encode(value)) for key, value in self.messages())


def job(rounds: int, records: int = RECORDS, program: str = TOPOLOGY) -> list[Figure]:
    protobuf = ProtobufTopic(records).ensure()
    avro = AvroTopic(records).ensure()
    expected = digest(line(value) for _, value in avro.messages())

    def run(topic: Topic, folder: str, *others: str) -> Cost:
        with fresh_name() as name:
            own = settings(name, topic.name, f"files.url=file://{folder}", *others)
            return measure([program, "run", "benches/parquet.toml", "--until-end", *own])

    def run_round() -> float:
        # The outputs are read only after both runs, so that the reading does not slow one of them.
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            (ratio,) = cpu_ratios(1, lambda: run(protobuf, ours, *AS_PROTOBUF), lambda: run(avro, theirs))
            check("Protobuf to Parquet", digest(read(f"{ours}/**/*.parquet")), expected)
            check("Avro to Parquet", digest(read(f"{theirs}/**/*.parquet")), expected)
        return ratio

    ratios = [run_round() for _ in range(rounds)]
    return [figure_of_ratios("CPU of Protobuf to Parquet / Avro to Parquet", ratios, most=1.5)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench protobuf", description=__doc__)
    parser.add_argument("--records", type=int, default=RECORDS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--program", default=TOPOLOGY)
    arguments = parser.parse_args()
    (figure,) = job(arguments.rounds, arguments.records, arguments.program)
    print(figure)
    sys.exit(not figure.is_met)


if __name__ == "__main__":
    main()
