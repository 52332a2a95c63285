"""Benchmarks Avro to Parquet on HDFS, for compare.py: `ingest` against a bare loop on arrow-avro and parquet."""

import io
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import duckdb
import fastavro

from measure import PEERS, TOPOLOGY, Cost, Figure, check, fresh_name, measure, median_costs, settings
from to_files import HDFS, remove
from topics import KAFKA, Output, Topic, digest, row_line

SCHEMA = "benches/click.avsc"
FRAME = b"\0\0\0\0\1"
# SQL that formats a row as the function `line` formats a record.
LINE = """concat_ws(' ', epoch_ms("at"), user_id, page, id, country, agent, cart.items, round(cart.total * 100)::bigint,
    cart.coupon is null, tags[1], tags[2], paid)"""


class AvroTopic(Topic):
    """A topic of clicks that are encoded as Avro, behind Confluent's header."""

    @property
    def name(self) -> str:
        return f"bench-avro-{self.records}-{self.partitions}"

    def payloads(self) -> Iterator[tuple[str, str | bytes]]:
        schema = fastavro.parse_schema(json.loads(Path(SCHEMA).read_text()))
        for key, value in self.messages():
            out = io.BytesIO()
            fastavro.schemaless_writer(out, schema, json.loads(value))
            yield key, FRAME + out.getvalue()


CLICKS = AvroTopic(4_000_000)


def line(value: str) -> bytes:
    click = json.loads(value)
    plain = [click[name] for name in ("at", "user_id", "page", "id", "country", "agent")]
    cart = [click["cart"]["items"], round(click["cart"]["total"] * 100), "true"]
    return row_line(*plain, *cart, *click["tags"], json.dumps(click["paid"]))


@cache
def expected() -> Output:
    return digest(line(value) for _, value in CLICKS.messages())


def read(files: str) -> Iterator[bytes]:
    rows = duckdb.connect().execute(f"select encode({LINE}) from read_parquet(?)", [files])
    while batch := rows.fetchmany(10_000):
        yield from (row[0] for row in batch)


def run(command: Callable[[str], list[str]]) -> Cost:
    with fresh_name() as name:
        cost = measure(command(name))
    with tempfile.TemporaryDirectory() as copy:
        subprocess.run(["scripts/stack", "hdfs", "-get", f"/{name}", copy], check=True)
        found = digest(read(f"{copy}/**/*.parquet"))
    remove(name)
    check(command(name)[0], found, expected())
    return cost


def rainband(name: str) -> list[str]:
    own = settings(name, CLICKS.name, f"files.url={HDFS}/{name}")
    return [TOPOLOGY, "run", "benches/parquet.toml", "--until-end", *own]


def floor(name: str) -> list[str]:
    return [f"{PEERS}/parquet", KAFKA, CLICKS.name, str(CLICKS.records), SCHEMA, f"{HDFS}/{name}/floor.parquet"]


def job(rounds: int) -> list[Figure]:
    CLICKS.ensure()
    costs = median_costs(rounds, {"floor": lambda: run(floor), "ingest": lambda: run(rainband)})
    ours, bare = (costs[program].cpu / CLICKS.records * 1e6 for program in ("ingest", "floor"))
    peaks = f"{costs['ingest'].peak_mib:.0f} against {costs['floor'].peak_mib:.0f} MiB"
    detail = f"{ours:.2f} against {bare:.2f} CPU s per million, and {peaks}"
    return [Figure("Avro to Parquet: CPU of `ingest` / a bare loop's", ours / bare, most=1.3, detail=detail)]
