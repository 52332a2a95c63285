"""The records, each a function of its partition and offset, and a producer that sends them at a steady rate."""

import threading
import time

from confluent_kafka import Producer

from .servers import CLIENT, Partition
from .support import Failure, background, give_up, pause

TOPICS = {"main": 6, "side": 3}
PARTITIONS = [(topic, n) for topic, count in TOPICS.items() for n in range(count)]
# Only `side` goes to Cassandra and to the disk, and it has a tenth of the records.
TURNS = [partition for partition in PARTITIONS for _ in range(9 if partition[0] == "main" else 2)]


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
    """It falls, because Cassandra gives a tie of timestamps to the greater value."""
    return 999_999_999 - offset


def record(partition: int, offset: int) -> bytes:
    """A duplicate has its original's id but its own offset, so a file shows which of the two got through."""
    original = max(48, offset - 1 - offset // 50 % 20 * 50) if is_duplicate(offset) else offset
    rest = b'"p":%d,"n":%d,"k":%d,"v":%d}' % (partition, offset, row_key(offset), row_value(offset))
    if is_broken(offset):
        # The parser rejects the one, and dedup the other.
        return b'{"id":' + rest if offset % 2000 < 1000 else b"{" + rest
    return b'{"id":"%d-%d",%b' % (partition, original, rest)


class Load:
    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self.sent: dict[Partition, int] = dict.fromkeys(PARTITIONS, 0)
        self.total = 0
        self.is_over = threading.Event()
        self.thread = background("the producer", self.produce)

    def produce(self) -> None:
        # Idempotence keeps each record at the offset that it was made for.
        producer = Producer(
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
        began = time.monotonic()
        while not self.is_over.is_set():
            for _ in range(int(((time.monotonic() - began) * self.per_second - self.total) / len(TURNS))):
                for turn in TURNS:
                    producer.produce(turn[0], record(turn[1], self.sent[turn]), partition=turn[1])
                    self.sent[turn] += 1
                self.total += len(TURNS)
            producer.poll(0)
            pause(0.05)
        if producer.flush(120):
            raise Failure("some records were not sent")

    def finish(self) -> dict[Partition, int]:
        self.is_over.set()
        self.thread.join()
        return self.sent
