"""Creates and fills the benchmarks' Kafka topics, and computes the output that each topic must produce."""

import json
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal, Self

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import clicks

KAFKA = "127.0.0.1:9092"
BROKERS: dict[str, str | int | float | bool] = {"bootstrap.servers": KAFKA}
KNOWN_OUTPUTS = Path("target/bench")

# The forms of output: unchanged lines, lines that were parsed and serialized again, and the table's columns.
Form = Literal["lines", "typed", "rows"]


@dataclass(frozen=True)
class Output:
    """A summary by which two outputs are compared."""

    lines: int
    size: int
    checksum: int


def digest(lines: Iterable[bytes]) -> Output:
    """Summarizes lines regardless of their order, since partitions interleave."""
    count = size = checksum = 0
    for line in lines:
        count = count + 1
        size = size + len(line)
        checksum = checksum + zlib.crc32(line)
    return Output(count, size, checksum)


def row_line(*cells: object) -> bytes:
    return " ".join(map(str, cells)).encode()


def create(name: str, partitions: int) -> None:
    admin = AdminClient(BROKERS)
    admin.create_topics([NewTopic(name, partitions)])[name].result()


def delete_all(prefix: str) -> None:
    admin = AdminClient(BROKERS)
    if names := [name for name in admin.list_topics(timeout=30).topics if f"{name}.".startswith(f"{prefix}.")]:
        for deleted in admin.delete_topics(names).values():
            deleted.result()


@dataclass(frozen=True)
class Topic:
    """A topic of generated clicks. It is filled once, and reused by later runs."""

    records: int
    partitions: int = 8
    times_the_size: int = 1

    @property
    def name(self) -> str:
        return f"bench-clicks-{self.records}-{self.partitions}-{self.times_the_size}"

    def messages(self) -> Iterator[tuple[str, str]]:
        if self.times_the_size == 1:
            return clicks.clicks(self.records)
        return clicks.large_clicks(self.records, self.times_the_size)

    def payloads(self) -> Iterator[tuple[str, str | bytes]]:
        return self.messages()

    def expected(self, form: Form = "lines", dedup: bool = True) -> Output:
        known = KNOWN_OUTPUTS / f"{self.name}-{form}-{dedup}.json"
        if not known.exists():
            values = (value for n, (_, value) in enumerate(self.messages()) if not (dedup and clicks.is_repeat(n)))
            if form == "rows":
                rows = map(json.loads, values)
                lines = (row_line(row["id"], row["user_id"], row["page"], row["country"]) for row in rows)
            elif form == "typed":
                spare_zero = re.compile(r'(\.\d)0(?=,"coupon")')
                lines = (spare_zero.sub(r"\1", value).encode() + b"\n" for value in values)
            else:
                lines = (value.encode() + b"\n" for value in values)
            KNOWN_OUTPUTS.mkdir(parents=True, exist_ok=True)
            known.write_text(json.dumps(astuple(digest(lines))))
        return Output(*json.loads(known.read_text()))

    def ensure(self) -> Self:
        consumer = Consumer({**BROKERS, "group.id": "bench"})
        exists = self.name in consumer.list_topics(timeout=30).topics
        partitions = [TopicPartition(self.name, n) for n in range(self.partitions if exists else 0)]
        ranges = [consumer.get_watermark_offsets(partition, timeout=30) for partition in partitions]
        consumer.close()
        if sum(high - low for low, high in ranges) != self.records:
            if exists:
                delete_all(self.name)
                time.sleep(2)
            self.fill()
        return self

    def fill(self) -> None:
        print(f"filling {self.name}", file=sys.stderr)
        create(self.name, self.partitions)
        producer = Producer({**BROKERS, "compression.type": "lz4", "linger.ms": 50, "enable.idempotence": True})
        self.fill_partitions(producer)
        if producer.flush(60):
            sys.exit("some records were not sent")

    def fill_partitions(self, producer: Producer) -> None:
        for n, (key, value) in enumerate(self.payloads()):
            while n % 1000 == 0 and len(producer) > 50_000:
                producer.poll(0.01)
            producer.produce(self.name, value, key)
