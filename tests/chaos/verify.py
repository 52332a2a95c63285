"""Reads all sinks back at the end of the chaos run, and compares their content with what `load` sent."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from . import copies
from .load import TOPICS, is_broken, is_good, record, row_key, row_value
from .servers import CLIENT, Hdfs, Kafka, Partition, cassandra
from .support import Failure

ORIGIN = re.compile(rb'"p":(\d+),"n":(\d+),')
Sent = dict[Partition, int]
# A topic, and a file's name and content.
File = tuple[str, str, bytes]
# The topic, partition and offset that each dead letter came from, and its value.
DeadLetters = list[tuple[tuple[str, int, int], bytes | None]]


@dataclass
class Tally:
    """The result for one sink: how many records it has, and a count and an example of each kind of error."""

    found: int = 0
    faults: Counter[str] = field(default_factory=Counter)
    examples: dict[str, object] = field(default_factory=dict)

    def note(self, fault: str, example: object) -> None:
        self.faults[fault] += 1
        self.examples.setdefault(fault, example)


def lines(files: Iterable[File], sent: Sent) -> Tally:
    """Checks that each good record is in the files once and in order. `files` must be sorted by name."""
    tally = Tally()
    seen = {partition: bytearray(count) for partition, count in sent.items()}
    last = dict.fromkeys(sent, -1)
    for topic, name, content in files:
        if not content.endswith(b"\n"):
            tally.note("cut short", name)
        for line in content.splitlines():
            tally.found += 1
            place = ORIGIN.search(line)
            number, offset = (int(place[1]), int(place[2])) if place else (-1, 0)
            partition = topic, number
            if offset >= sent.get(partition, 0) or not is_good(offset) or line != record(number, offset):
                tally.note("wrong", (name, line))
            elif seen[partition][offset]:
                tally.note("doubled", (name, line))
            else:
                if offset < last[partition]:
                    tally.note("out of order", (name, line))
                seen[partition][offset] = 1
                last[partition] = offset
    for partition, marks in seen.items():
        for missing in re.finditer(b"\0", marks):
            if is_good(missing.start()):
                tally.note("lost", (partition, missing.start()))
    return tally


def on_hdfs(hdfs: Hdfs, sent: Sent, first_seen: dict[str, int]) -> Tally:
    checksums = {}

    def files() -> Iterator[File]:
        for topic in TOPICS:
            for path in sorted(hdfs.files(f"/chaos/{topic}")):
                content = hdfs.read(path)
                checksums[path] = zlib.crc32(content)
                yield topic, path, content

    tally = lines((file for file in files() if file[0] != copies.TOPIC), sent)
    for path, checksum in first_seen.items():
        if checksums.get(path) != checksum:
            tally.note("changed since first read", path)
    for path in hdfs.files("/chaos/_staging"):
        tally.note("left staged", path)
    return tally


def across_partitions(hdfs: Hdfs, model: copies.DedupModel, rejects: DeadLetters) -> Tally:
    written = [line for path in hdfs.files(f"/chaos/{copies.TOPIC}") for line in hdfs.read(path).splitlines()]
    rejected = {(number, offset) for (topic, number, offset), _ in rejects if topic == copies.TOPIC}
    tally = Tally(len(written))
    for fault, example in model.faults(written, rejected):
        tally.note(fault, example)
    return tally


def on_disk(root: Path, sent: Sent) -> Tally:
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    staged = {path for path in paths if path.is_relative_to(root / "_staging")}
    files = ((path.parent.name, str(path), path.read_bytes()) for path in paths if path not in staged)
    tally = lines(files, {partition: count for partition, count in sent.items() if partition[0] == "side"})
    for path in staged:
        tally.note("left staged", path)
    return tally


def rows(sent: Sent) -> Tally:
    right = {
        (number, row_key(offset)): (offset, row_value(offset))
        for number in range(TOPICS["side"])
        for offset in range(sent["side", number])
        if is_good(offset)
    }
    tally = Tally()
    with cassandra() as session:
        for row in session.execute("SELECT p, k, n, v, writetime(n) FROM chaos.rows"):
            tally.found += 1
            if (last := right.pop((row.p, row.k), None)) != (row.n, row.v):
                tally.note("wrong", f"{row}, whose last record has (n, v) = {last}")
    for key in right:
        tally.note("lost", key)
    return tally


def read_dead_letters(kafka: Kafka) -> DeadLetters:
    unread = [TopicPartition(t, n, OFFSET_BEGINNING) for t, n in kafka.partitions() if t == "chaos.dead-letters"]
    consumer = Consumer(CLIENT | {"group.id": "verify", "enable.auto.commit": False, "enable.partition.eof": True})
    consumer.assign(unread)
    rejects: DeadLetters = []
    ended = set[int | None]()
    while len(ended) < len(unread):
        message = consumer.poll(60)
        error = message.error() if message is not None else None
        if message is None or (error and error.code() != KafkaError._PARTITION_EOF):
            raise Failure(f"the dead letters cannot be read: {error or 'no answer'}")
        if error:
            ended.add(message.partition())
            continue
        headers = {
            name: value.decode() for name, value in dict(message.headers() or []).items() if isinstance(value, bytes)
        }
        origin = headers["rainband.topic"], int(headers["rainband.partition"]), int(headers["rainband.offset"])
        rejects.append((origin, message.value()))
    consumer.close()
    return rejects


def dead_letters(rejects: DeadLetters, sent: Sent) -> Tally:
    """Checks that exactly the broken records are dead letters. A crash may write one twice, which is allowed."""
    right = {(t, n, offset) for (t, n), count in sent.items() for offset in range(count) if is_broken(offset)}
    own = [(origin, value) for origin, value in rejects if origin[0] != copies.TOPIC]
    found = {origin for origin, _ in own}
    tally = Tally(len(found))
    for origin, value in own:
        if origin not in right or value != record(*origin[1:]):
            tally.note("wrong", origin)
    for origin in right - found:
        tally.note("lost", origin)
    return tally
