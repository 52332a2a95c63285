"""Generates the records of the topic `loose`, and checks the output against a simple model of dedup.

The topic's producer sets no Kafka keys and sometimes has a wrong clock, so copies of an id are spread over partitions
and times.
"""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

TOPIC = "loose"
# The first partition gets most, so that a backlog is read unevenly.
PARTITION_SHARES = [0, 0, 0, 0, 0, 1, 1, 2]


@dataclass(frozen=True)
class Record:
    """A record that was sent, with what the model needs to know about it."""

    partition: int
    offset: int
    id: int
    timestamp: int
    # What the timestamp would be if the producer's clock were right.
    true_time: int
    # Whether the sink's `when` rejects it, after dedup has let it pass. A replay of its dead letter is accepted.
    is_bad: bool
    # The field that was dedup's key when the record was last checked. `id` and `order` have the same value.
    key: str

    @property
    def value(self) -> bytes:
        amount = b"" if self.is_bad else b',"amount":1'
        return b'{"id":%d,"order":%d,"p":%d,"n":%d%b}' % (self.id, self.id, self.partition, self.offset, amount)


class DedupModel:
    """Remembers every record sent, to decide which may be dropped and which must be."""

    def __init__(self, seed: int, window_ms: int) -> None:
        self.rng = random.Random(seed)
        self.window_ms = window_ms
        self.key = "id"
        self.sent: list[Record] = []

    def make(self, true_time: int, offsets: list[int]) -> Record:
        """Returns the next record, of which a third repeat a recent id. `offsets` has each partition's next offset."""
        rng = self.rng
        is_repeat = self.sent and rng.random() < 1 / 3
        number = rng.choice(self.sent[-rng.choice([3, 300, 3000]) :]).id if is_repeat else len(self.sent)
        errors = [2 * self.window_ms, -2 * self.window_ms, 3_000_000, -7_200_000]
        timestamp = true_time + (rng.choice(errors) if rng.random() < 0.05 else 0)
        partition = rng.choice(PARTITION_SHARES)
        is_bad = rng.random() < 0.01
        self.sent.append(Record(partition, offsets[partition], number, timestamp, true_time, is_bad, self.key))
        return self.sent[-1]

    def note_replay(self, now_ms: int) -> None:
        """Records that the dead letters pass through dedup again, as if they had arrived at `now_ms`."""
        self.sent = [replace(each, true_time=now_ms, key=self.key) if each.is_bad else each for each in self.sent]

    def faults(self, lines: Iterable[bytes], rejects: set[tuple[int, int]]) -> Iterator[tuple[str, object]]:
        """Yields each violation in the sink's lines. Call it once all is read and the dead letters are replayed."""
        by_place = {(record.partition, record.offset): record for record in self.sent}
        kept = defaultdict[int, list[Record]](list)
        for line in lines:
            fields = json.loads(line)
            record = by_place.get((fields["p"], fields["n"]))
            if record is None or record.value != line:
                yield "wrong", line
            elif record.is_bad and (record.partition, record.offset) not in rejects:
                yield "written without a dead letter", record
            else:
                yield from (
                    ("doubled", (record, other))
                    for other in kept[record.id]
                    if self.must_be_deduplicated(record, other)
                )
                kept[record.id].append(record)
        for place, record in by_place.items():
            if place in rejects and not record.is_bad:
                yield "wrong dead letter", record
            elif not any(self.accounts_for(other, record) for other in kept[record.id]):
                yield "lost", record

    def are_copies(self, one: Record, other: Record) -> bool:
        return abs(one.timestamp - other.timestamp) < self.window_ms

    def must_be_deduplicated(self, one: Record, other: Record) -> bool:
        """Returns whether dedup must drop one of two records with the same id.

        A key may be forgotten once all partitions are a window past its arrival, and after the key setting changes.
        """
        is_remembered = abs(one.true_time - other.true_time) < self.window_ms and one.key == other.key
        return self.are_copies(one, other) and is_remembered

    def accounts_for(self, kept: Record, record: Record) -> bool:
        """Returns whether `kept` is `record` itself, or a reason to drop it. Within a partition, the first is kept."""
        is_later = kept.partition == record.partition and kept.offset > record.offset
        # A bad record keeps no key until its replay, so it can only be the reason to drop another bad record. Bad
        # records are checked twice, under either key and in any order.
        is_reason = record.is_bad or not (kept.is_bad or is_later or kept.key != record.key)
        return self.are_copies(kept, record) and is_reason
