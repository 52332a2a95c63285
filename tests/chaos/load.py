"""Produces the records of the chaos run at a steady rate.

A record of the topics `main` and `side` is a function of its partition and offset, so `verify` can compute what the
sinks must hold. The records of `loose` come from `copies`.
"""

import threading
import time

from confluent_kafka import Producer

from . import copies
from .servers import CLIENT, Partition
from .support import Failure, background, give_up, pause

TOPICS = {"main": 6, "side": 3, copies.TOPIC: 3}
PARTITIONS = [(topic, n) for topic, count in TOPICS.items() for n in range(count)]
# Only `side` has Kafka keys. It also goes to Cassandra and to the disk, and has about a tenth of the records.
SEND_ORDER = [partition for partition in PARTITIONS for _ in range(9 if partition[0] == "main" else 2)]
# The records of `loose` that are there before the workers start. They span twenty windows.
BACKLOG = 20_000


def window_ms(per_second: float) -> int:
    """Returns dedup's window: three times the 1,000 records by which a duplicate can follow its original."""
    return max(30_000, int(3_000_000 * len(SEND_ORDER) / 2 / per_second))


def is_duplicate(offset: int) -> bool:
    return offset % 50 == 49


def is_broken(offset: int) -> bool:
    return offset % 1000 == 277


def is_good(offset: int) -> bool:
    return not is_duplicate(offset) and not is_broken(offset)


def row_key(offset: int) -> int:
    """Four records share a key: two neighbours, mostly with one timestamp, and two more 100 offsets later."""
    return offset // 200 * 50 + offset % 100 // 2


def row_value(offset: int) -> int:
    """Falls as the offset rises: Cassandra breaks a timestamp tie by the greater value, so a tie shows as an error."""
    return 999_999_999 - offset


def record(partition: int, offset: int) -> bytes:
    """A duplicate has its original's id but its own offset, so a file shows which of the two got through."""
    original = max(48, offset - 1 - offset // 50 % 20 * 50) if is_duplicate(offset) else offset
    rest = b'"p":%d,"n":%d,"k":%d,"v":%d}' % (partition, offset, row_key(offset), row_value(offset))
    if is_broken(offset):
        # The parser rejects the first form, and dedup rejects the second, which has no id.
        return b'{"id":' + rest if offset % 2000 < 1000 else b"{" + rest
    return b'{"id":"%d-%d",%b' % (partition, original, rest)


def new_producer() -> Producer:
    """Idempotence keeps each record at the offset that it was made for."""
    return Producer(
        CLIENT
        | {
            "enable.idempotence": True,
            "compression.type": "lz4",
            "linger.ms": 100,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: give_up(f"the producer: {error}") if error else None,
        }
    )


def flush(producer: Producer) -> None:
    if producer.flush(120):
        raise Failure("some records were not sent")


class Load:
    """A producer thread. `sent` has the number of records in each partition."""

    def __init__(self, per_second: float, seed: int) -> None:
        self.copies = copies.DedupModel(seed, window_ms(per_second))
        self.per_second = per_second
        self.sent: dict[Partition, int] = dict.fromkeys(PARTITIONS, 0)
        self.total = 0
        self.is_over = threading.Event()
        self.thread = background("the producer", self.produce)

    def produce(self) -> None:
        producer = new_producer()
        for age in range(BACKLOG, 0, -1):
            self.send_copy(producer, int(time.time() * 1000) - age * 20 * self.copies.window_ms // BACKLOG)
        began = time.monotonic()
        while not self.is_over.is_set():
            for _ in range(int(((time.monotonic() - began) * self.per_second - self.total) / len(SEND_ORDER))):
                for partition in SEND_ORDER:
                    self.send(producer, partition)
                self.total += len(SEND_ORDER)
            producer.poll(0)
            pause(0.05)
        flush(producer)

    def send_more_copies(self, count: int) -> None:
        """Sends more records to `loose`, after `finish` has stopped the thread."""
        producer = new_producer()
        for _ in range(count):
            self.send_copy(producer, int(time.time() * 1000))
        flush(producer)

    def send(self, producer: Producer, partition: Partition) -> None:
        topic, number = partition
        if topic == copies.TOPIC:
            self.send_copy(producer, int(time.time() * 1000))
        else:
            key = b"%d" % number if topic == "side" else None
            producer.produce(topic, record(number, self.sent[partition]), key, partition=number)
            self.sent[partition] += 1

    def send_copy(self, producer: Producer, true_time: int) -> None:
        made = self.copies.make(true_time, [self.sent[copies.TOPIC, n] for n in range(TOPICS[copies.TOPIC])])
        producer.produce(copies.TOPIC, made.value, partition=made.partition, timestamp=made.timestamp)
        self.sent[copies.TOPIC, made.partition] += 1

    def finish(self) -> dict[Partition, int]:
        self.is_over.set()
        self.thread.join()
        return self.sent
