"""Benchmarks one worker on 2,000 partitions in 100 topics, for compare.py: its memory, and its load on the NameNode."""

import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import topics
from live import Load, Worker, fetch
from measure import Figure, check, fresh_name
from to_files import HDFS, remove

PARTITIONS = 20
RECORDS_PER_SECOND = 10_000
ROLL_AGE = 30
ROLLS = 4


@dataclass(frozen=True)
class Run:
    """The measurements of one run. `calls` are requests to the NameNode."""

    reading_after: float
    peak_mib: float
    threads: int
    sockets: int
    files: int
    most_files_a_second: int
    calls: int
    most_calls_a_second: int


def namenode_calls() -> int:
    beans = fetch("http://127.0.0.1:9870/jmx?qry=Hadoop:service=NameNode,name=RpcActivityForPort8020")
    return int(beans["beans"][0]["RpcQueueTimeNumOps"])


def steps(counts: list[int]) -> list[int]:
    return [later - earlier for earlier, later in pairwise(counts)]


def run(count: int, has_dedup: bool) -> Run:
    with fresh_name() as name:
        names = [f"{name}.{number}" for number in range(count)]
        for topic in names:
            topics.create(topic, PARTITIONS)
        places = [(topic, partition) for topic in names for partition in range(PARTITIONS)]
        text = f"kafka.pattern = '{name}[.][0-9]+'\nfiles = {{ url = '{HDFS}/{name}', roll_age = '{ROLL_AGE}s' }}\n"
        with Worker(name, text + "dedup.key = 'id'\n" * has_dedup) as worker:
            while worker.status()["unready"] or len(worker.status()["partitions"]) < len(places):
                time.sleep(0.25)
            reading_after = time.monotonic() - worker.began
            files = []
            calls = []
            threads = 0
            sockets = 0
            with Load(dict.fromkeys(places, RECORDS_PER_SECOND / len(places))) as load:
                began = time.monotonic()
                for second in range(1, ROLL_AGE * ROLLS + 1):
                    time.sleep(max(0, began + second - time.monotonic()))
                    files.append(worker.status()["files"])
                    calls.append(namenode_calls())
                    threads = max(threads, worker.figure("Threads"))
                    sockets = max(sockets, count_sockets(worker))
            worker.catch_up(load)
            peak_mib = worker.figure("VmHWM") / 1024
    with subprocess.Popen(["scripts/stack", "hdfs", "-cat", f"/{name}/{name}.*/*/*"], stdout=subprocess.PIPE) as cat:
        check(name, topics.digest(cat.stdout or []), load.output())
    remove(name)
    result = Run(
        reading_after, peak_mib, threads, sockets, files[-1], max(steps(files)), calls[-1] - calls[0], max(steps(calls))
    )
    print(f"{count} topics, dedup {has_dedup}: {result}", file=sys.stderr)
    return result


def count_sockets(worker: Worker) -> int:
    listing = subprocess.run(["ls", "-l", Path(f"/proc/{worker.process.pid}/fd")], capture_output=True, check=False)
    return listing.stdout.count(b"socket:")


def many_topics(_rounds: int) -> list[Figure]:
    few = run(10, has_dedup=False)
    many = run(100, has_dedup=False)
    stateful = run(100, has_dedup=True)
    return [
        Figure(
            "2,000 partitions in 100 topics: peak MiB",
            max(many.peak_mib, stateful.peak_mib),
            most=400,
            detail=f"{many.peak_mib:.0f} without dedup; {many.threads} threads and {many.sockets} sockets, "
            f"against {few.threads} and {few.sockets} with 10 topics",
        ),
        Figure(
            "The same: seconds until all are being read",
            max(many.reading_after, stateful.reading_after),
            most=30,
            detail=f"{many.reading_after:.1f} without dedup, whose changelogs the first start creates",
        ),
        Figure(
            "The same: files for each topic and `roll_age`",
            max(many.files, stateful.files) / 100 / ROLLS,
            most=1.25,
            detail=f"at most {many.most_files_a_second} files and {many.most_calls_a_second} calls to the NameNode "
            f"in a second, for a mean of {many.calls / ROLL_AGE / ROLLS:.0f} calls",
        ),
    ]
