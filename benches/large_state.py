"""Benchmarks of state that outgrows memory, for compare.py.

They cover dedup with 100 million keys, restarts with those keys, and a stateful bolt with 20 million keys.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
from confluent_kafka import Producer

import to_files
from measure import Cost, Figure, fresh_name, measure, median_costs, settings
from topics import BROKERS, Topic, delete_all

MANY_KEYS = ["target/release/examples/many_keys", "run", "--config", "benches/many_keys.toml"]


@dataclass(frozen=True)
class Ids(Topic):
    """A topic of records with only an id. Every 50th repeats any earlier id, so most lookups of those hit the disk."""

    @property
    def name(self) -> str:
        return f"bench-ids-{self.records}"

    @property
    def keys(self) -> int:
        return self.records - self.records // 50

    @property
    def as_sql(self) -> str:
        new = "(n - n // 50)"
        return f"select if(n % 50 = 49, n * 2654435761 % 4294967291 % {new}, {new}) id from range({self.records}) t(n)"

    def fill_partitions(self, producer: Producer) -> None:
        for n in range(self.records):
            new = n - n // 50
            self.send(producer, n * 2654435761 % 4294967291 % new if n % 50 == 49 else new)
            while n % 1000 == 0 and len(producer) > 50_000:
                producer.poll(0.01)

    def send(self, producer: Producer, number: int) -> None:
        # Partitioning by the number keeps each key of the stateful bolt within one partition too.
        producer.produce(self.name, b'{"id":%d}' % number, b"%d" % number, number % self.partitions)


@dataclass(frozen=True)
class Run:
    """One topology, with a folder for its files and its state."""

    name: str
    folder: Path

    def until_end(self, program: list[str], topic: Ids, *others: str) -> Cost:
        own = f"files.url=file://{self.folder}/files", f"worker.state_dir={self.folder}/state"
        return measure([*program, "--until-end", *settings(self.name, topic.name, *own, *others)])

    def check(self, found: str, right: str) -> None:
        """Compares the answers of two queries. The first reads the table `files`."""
        database = duckdb.connect()
        database.read_json(f"{self.folder}/files/bench-ids-*/*/*.jsonl").create_view("files")
        answers = [database.execute(query).fetchall() for query in (found, right)]
        if answers[0] != answers[1]:
            sys.exit(f"`{found}` gives {answers[0]}, not {answers[1]}")

    def check_each_key_once(self, column: str, keys: int) -> None:
        summary = "select count(*), sum(hash(id::bigint)) from"
        self.check(f"{summary} (select {column} id from files)", f"{summary} range({keys}) t(id)")


@contextmanager
def fresh_run() -> Iterator[Run]:
    with fresh_name() as name, tempfile.TemporaryDirectory() as folder:
        yield Run(name, Path(folder))


def first_of_each_key(program: list[str], column: str, topic: Ids, *others: str) -> Cost:
    with fresh_run() as run:
        cost = run.until_end(program, topic, *others)
        run.check_each_key_once(column, topic.keys)
    return cost


def restart(run: Run, topic: Ids) -> Cost:
    """Measures a worker from its start until it has dropped 10,000 more duplicates, committed and exited."""
    producer = Producer(BROKERS)
    for number in range(0, topic.keys, topic.keys // 10_000 + 1):
        topic.send(producer, number)
    producer.flush(60)
    return run.until_end(to_files.INGEST, topic)


def many_keys(rounds: int) -> list[Figure]:
    standard = to_files.JOB.ensure()
    few = Ids(8_000_000).ensure()
    many = Ids(102_050_000).ensure()
    costs = median_costs(
        rounds,
        {
            "standard": partial(to_files.rainband, to_files.INGEST, standard, standard.expected()),
            "few": partial(first_of_each_key, to_files.INGEST, "id", few),
        },
    )
    with fresh_run() as run:
        cost = run.until_end(to_files.INGEST, many)
        on_disk = sum(path.stat().st_size for path in (run.folder / "state").rglob("*") if path.is_file())
        with_disk = restart(run, many)
        shutil.rmtree(run.folder / "state")
        without_disk = restart(run, many)
        run.check_each_key_once("id", many.keys)
    delete_all(many.name)

    # Records of only an id are cheaper to read and write, so what the standard job spends on that is added.
    base = costs["standard"].cpu / standard.records * 1e6
    with_few = costs["few"].cpu / few.records * 1e6
    with_many = cost.cpu / many.records * 1e6
    of_cpu = f"{with_many:.2f} CPU s per million ids, against {with_few:.2f} with 8 million; the job takes {base:.2f}"
    peak = max(each.peak_mib for each in (cost, with_disk, without_disk))
    return [
        Figure("100 million keys: peak MiB", peak, most=512, detail=f"{cost.peak_mib:.0f} without the restarts"),
        Figure("The same: bytes a key on disk", on_disk / many.keys, most=32),
        Figure("The same: CPU per record / the job's", (base + with_many - with_few) / base, most=2, detail=of_cpu),
        Figure("Seconds for a restart with those keys on disk", with_disk.wall, most=5),
        Figure("The same with the disk lost", without_disk.wall, most=60),
    ]


def totals(_rounds: int) -> list[Figure]:
    topic = Ids(30_000_000).ensure()
    with fresh_run() as run:
        cost = run.until_end(MANY_KEYS, topic)
        # A key with n records has the totals 1 to n.
        counts = f"select id % 20000000 k, count(*) n from ({topic.as_sql}) group by k"
        run.check(
            'select count(*), sum("count"::hugeint * hash("key"::bigint)) from files',
            f"select sum(n), sum((n * (n + 1) // 2)::hugeint * hash(k)) from ({counts})",
        )
    detail = f"{cost.cpu / topic.records * 1e6:.1f} CPU s per million"
    return [Figure("A stateful bolt with 20 million keys: peak MiB", cost.peak_mib, most=512, detail=detail)]


def stores(rounds: int) -> list[Figure]:
    topic = Ids(8_000_000).ensure()
    memory = "worker.state_memory=32MiB"
    costs = median_costs(
        rounds,
        {
            "runs": partial(first_of_each_key, to_files.INGEST, "id", topic, memory),
            "fjall": partial(first_of_each_key, MANY_KEYS, '"key"', topic, memory, "bolt.only_first=true"),
        },
    )
    runs, fjall = (costs[store].cpu / topic.records * 1e6 for store in ("runs", "fjall"))
    detail = f"{fjall:.2f} against {runs:.2f} CPU s per million"
    return [Figure("Dedup as a stateful bolt on fjall: CPU / that of sorted runs", fjall / runs, detail=detail)]
