"""Benchmarks of the engine's own cost, for compare.py: throughput without servers, and an idle worker."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import to_files
import topics
from measure import Cost, Figure, fresh_name, measure, median_costs, running, settings

RECORDS = 100_000_000
COSTLY_RECORDS = 1_000_000
COSTLY_STEPS = 5000
IDLE_SECONDS = 30


def run(records: int, steps: int, cores: int) -> Cost:
    """Runs engine.rs on `cores` cores. That program checks its own result."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    with tempfile.TemporaryDirectory() as storage:
        values = [f"engine.records={records}", f"engine.steps={steps}", f"worker.storage=file://{storage}"]
        program = ["target/release/examples/engine", "run", "--config", "benches/engine.toml", "--until-end"]
        program += [f"--set={value}" for value in values]
        return measure(["taskset", "-c", allowed, *program])


def engine(rounds: int) -> list[Figure]:
    runs = {
        "engine": partial(run, RECORDS, 0, 2),
        "costly, one core": partial(run, COSTLY_RECORDS, COSTLY_STEPS, 1),
        "costly, two cores": partial(run, COSTLY_RECORDS, COSTLY_STEPS, 2),
    }
    cheap, one, two = median_costs(rounds, dict(runs)).values()
    trees = RECORDS / cheap.cpu / 1e6
    emitted = f"{4 * trees:.1f} with those that the bolts emit"
    rates = f"{COSTLY_RECORDS / two.wall:,.0f} against {COSTLY_RECORDS / one.wall:,.0f} a second"
    return [
        Figure("The engine alone: million spout tuples per CPU second", trees, least=10, detail=emitted),
        Figure("With a costly bolt: rate on two cores / on one", one.wall / two.wall, least=1.7, detail=rates),
    ]


def cpu_seconds(process: Path) -> float:
    user, system = (process / "stat").read_text().rsplit(") ", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def rest() -> Cost:
    """Measures a worker that holds 100 empty partitions."""
    with fresh_name() as name:
        topics.create(name, 100)
        with running([*to_files.INGEST, *settings(name, name, f"files.url={to_files.HDFS}/{name}")]) as worker:
            process = Path(f"/proc/{worker.pid}")
            time.sleep(10)
            before = cpu_seconds(process)
            time.sleep(IDLE_SECONDS)
            cpu = cpu_seconds(process) - before
            peak_kib = int((process / "status").read_text().split("VmHWM:")[1].split()[0])
    # Removing the ledger fails unless the worker has claimed its partitions in it.
    to_files.remove(f"{name}/_ledger")
    to_files.remove(name)
    return Cost(cpu, IDLE_SECONDS, peak_kib / 1024)


def idle(rounds: int) -> list[Figure]:
    cost = median_costs(rounds, {"idle": rest})["idle"]
    return [
        Figure("Idle with 100 partitions: % of a core", cost.cpu / cost.wall * 100, most=1),
        Figure("Idle with 100 partitions: MiB", cost.peak_mib, most=40),
    ]
