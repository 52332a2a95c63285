"""Benchmarks four workers on partitions with very uneven loads, assigned by Kafka and by `balance = "load"`."""

import random
import subprocess
import sys
import time
from contextlib import ExitStack

import topics
from live import Load, Partition, Worker
from measure import Figure, check, fresh_name
from to_files import HDFS, remove

WORKERS = 4
TOPICS = 4
PARTITIONS = 8
SETTLING = 30
MEASURED = 15


def rates(name: str, seed: int) -> dict[Partition, float]:
    """Returns records a second: the nth busiest partition has 1/n of the busiest, which has just under a quarter."""
    places = [(f"{name}.{topic}", partition) for topic in range(TOPICS) for partition in range(PARTITIONS)]
    random.Random(seed).shuffle(places)
    return {place: 2000 / rank for rank, place in enumerate(places, start=1)}


def busiest(balance: str, seed: int) -> float:
    """Returns the busiest worker's records divided by an even share. All records have about the same size."""
    with fresh_name() as name, ExitStack() as stack:
        for topic in range(TOPICS):
            topics.create(f"{name}.{topic}", PARTITIONS)
        settings = f"kafka = {{ pattern = '{name}[.][0-9]+', balance = '{balance}' }}\nfiles.url = '{HDFS}/{name}'"
        workers = [stack.enter_context(Worker(name, settings)) for _ in range(WORKERS)]
        with Load(rates(name, seed)) as load:
            time.sleep(SETTLING)
            before = [worker.status()["components"][0]["received"] for worker in workers]
            time.sleep(MEASURED)
            read = [w.status()["components"][0]["received"] - then for w, then in zip(workers, before, strict=True)]
        for worker in workers:
            worker.catch_up(load)
    with subprocess.Popen(["scripts/stack", "hdfs", "-cat", f"/{name}/{name}.*/*/*"], stdout=subprocess.PIPE) as cat:
        check(name, topics.digest(cat.stdout or []), load.output())
    remove(name)
    print(f"by {balance}: {read}", file=sys.stderr)
    return float(max(read) / sum(read) * WORKERS)


def skew(rounds: int) -> list[Figure]:
    by_load, by_count = ([busiest(balance, seed) for seed in range(rounds)] for balance in ("load", "count"))
    detail = f"the worst of {rounds} layouts; Kafka's own assignment gave {min(by_count):.2f} to {max(by_count):.2f}"
    return [Figure("Four workers on skewed partitions: the busiest / an even share", max(by_load), 0, 1.15, detail)]
