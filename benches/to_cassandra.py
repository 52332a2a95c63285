"""Benchmarks from Kafka to Cassandra, for compare.py: throughput on a backlog, and latency at a steady rate.

The baseline is the hand-written loops in benches/floor, which give no delivery guarantee.
"""

import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from cassandra.cluster import Cluster, Session  # type: ignore[import-untyped]

import topics
from measure import (
    PEERS,
    TOPOLOGY,
    Cost,
    Figure,
    check,
    fresh_name,
    measure,
    median_costs,
    run_alternately,
    running,
    settings,
)
from topics import KAFKA, Topic, digest, row_line

CASSANDRA = "127.0.0.1:9042"
BACKLOG = Topic(1_000_000)
INGEST = [TOPOLOGY, "run", "benches/cassandra.toml"]
TABLES = ("bench.bare", "bench.clicks")
OWN_PARTITIONS = "id"
SHARED_PARTITIONS = "country, id"


@contextmanager
def empty_tables(key: str) -> Iterator[Session]:
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    with Cluster(["127.0.0.1"]) as cluster:
        session = cluster.connect()
        session.default_timeout = 120
        session.execute("DROP KEYSPACE IF EXISTS bench")
        session.execute(f"CREATE KEYSPACE bench WITH replication = {replication}")
        for table in TABLES:
            session.execute(
                f"CREATE TABLE {table} (id text, user_id bigint, page text, country text, PRIMARY KEY ({key}))"
            )
        yield session
        session.execute("DROP KEYSPACE bench")


def load(program: str, key: str) -> Cost:
    with empty_tables(key) as session, fresh_name() as name:
        if program == "floor":
            cost = measure([f"{PEERS}/floor", "cassandra", KAFKA, BACKLOG.name, str(BACKLOG.records), CASSANDRA])
        else:
            cost = measure([*INGEST, "--until-end", *settings(name, BACKLOG.name)])
        rows = session.execute("SELECT id, user_id, page, country FROM bench.clicks")
        check(program, digest(row_line(*row) for row in rows), BACKLOG.expected("rows"))
    return cost


def rows(rounds: int) -> list[Figure]:
    count = BACKLOG.ensure().expected("rows").lines
    keys = (OWN_PARTITIONS, SHARED_PARTITIONS)
    runs = {f"{program} by {key}": partial(load, program, key) for key in keys for program in ("floor", "ingest")}
    # Cassandra's first million rows warm up its compiler.
    load("floor", OWN_PARTITIONS)
    floor, ingest, floor_shared, ingest_shared = median_costs(rounds, dict(runs)).values()

    def rate(what: str, ours: Cost, theirs: Cost, least: float) -> Figure:
        detail = f"{count / ours.wall:,.0f} against {count / theirs.wall:,.0f} rows a second"
        return Figure(what, theirs.wall / ours.wall, least=least, detail=detail)

    per_million = 1e6 / BACKLOG.records
    cpu = f"{ingest.cpu * per_million:.2f} against {floor.cpu * per_million:.2f} CPU s per million"
    return [
        rate("To Cassandra: rate / the floor's", ingest, floor, 0.9),
        Figure("To Cassandra: CPU / the floor's", ingest.cpu / floor.cpu, most=1.25, detail=cpu),
        rate("Rows that share partitions: rate / the floor's", ingest_shared, floor_shared, 2),
    ]


class Delays(NamedTuple):
    """Latencies in milliseconds: of the bare loop, of rainband, and of their difference for each row."""

    bare_median: float
    bare_p99: float
    median: float
    p99: float
    later_median: float
    later_p99: float


def delays() -> Delays:
    """Both programs read one topic at once, so that a pause of a server hits them alike."""
    with empty_tables(OWN_PARTITIONS) as session, fresh_name() as name:
        topics.create(name, 8)
        with running([f"{PEERS}/relay", KAFKA, name, CASSANDRA]), running([*INGEST, *settings(name, name)]):
            sent, *ms = subprocess.check_output([f"{PEERS}/probe", KAFKA, name, CASSANDRA]).split()
        for table in TABLES:
            found = digest(row_line(*row) for row in session.execute(f"SELECT id, user_id FROM {table}"))
            check(table, found, digest(row_line(number, number) for number in range(int(sent))))
    return Delays(*map(float, ms))


def latency(rounds: int) -> list[Figure]:
    runs = run_alternately(rounds, {"delays": delays})["delays"]
    run = sorted(runs, key=lambda run: run.p99 - run.bare_p99)[len(runs) // 2]
    detail = f"{run.p99:.1f} against {run.bare_p99:.1f} ms; medians {run.median:.1f} and {run.bare_median:.1f}"
    # A long pause of a server sets both p99s, and would hide a steady lag.
    lag = statistics.median(run.later_p99 for run in runs)
    return [
        Figure("Kafka to a row: ms above a bare loop, at p99", max(run.p99 - run.bare_p99, 0), most=10, detail=detail),
        Figure("The same, row by row: p99 of the ms behind the loop", lag, most=10),
    ]
