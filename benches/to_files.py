"""Benchmarks of the standard job, for compare.py: read JSON from Kafka, drop duplicates, and write files to HDFS.

rainband is compared with Flink, with its last release, and with the floor: a hand-written loop in benches/floor that
gives no delivery guarantee.
"""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from subprocess import PIPE

import chart
from measure import (
    PEERS,
    TOPOLOGY,
    Cost,
    Figure,
    check,
    cpu_ratios,
    figure_of_ratios,
    fresh_name,
    measure_together,
    median_costs,
    settings,
)
from topics import KAFKA, Output, Topic, digest

HDFS = "hdfs://127.0.0.1:8020"
LAST_RELEASE = "55acbe3"
JOB = Topic(8_000_000)
INGEST = [TOPOLOGY, "run", "benches/ingest.toml"]
TYPED = ["target/release/examples/typed_job", "run", "--config", "benches/ingest.toml"]
SMALL = [TOPOLOGY, "run", "benches/small.toml"]


def remove(name: str) -> None:
    subprocess.run(["scripts/stack", "hdfs", "-rm", "-r", f"/{name}"], check=True, stdout=subprocess.DEVNULL)


def run(command: Callable[[str], list[str]], files: str, right: Output, workers: int = 1) -> Cost:
    """Measures a command, and checks its files against `right` by reading them with Hadoop's own client."""
    with fresh_name() as name:
        cost = measure_together(command(name), workers)
    with subprocess.Popen(["scripts/stack", "hdfs", "-cat", f"/{name}/{files}"], stdout=PIPE) as cat:
        found = digest(cat.stdout or [])
    remove(name)
    check(command(name)[0], found, right)
    return cost


def rainband(program: list[str], topic: Topic, right: Output, workers: int = 1) -> Cost:
    def command(name: str) -> list[str]:
        return [*program, "--until-end", *settings(name, topic.name, f"files.url={HDFS}/{name}")]

    return run(command, f"{topic.name}/*/*.jsonl", right, workers)


def floor() -> Cost:
    def command(name: str) -> list[str]:
        return [f"{PEERS}/floor", "hdfs", KAFKA, JOB.name, str(JOB.records), f"{HDFS}/{name}/floor.jsonl"]

    return run(command, "floor.jsonl", JOB.expected())


def flink() -> Cost:
    return run(lambda name: ["benches/flink/run", "dedup", JOB.name, f"{HDFS}/{name}", "1"], "*/part-*", JOB.expected())


def job(rounds: int) -> list[Figure]:
    JOB.ensure()
    subprocess.run(["benches/flink/run"], check=True)
    costs = median_costs(
        rounds,
        {
            "floor": floor,
            "ingest": partial(rainband, INGEST, JOB, JOB.expected()),
            "typed": partial(rainband, TYPED, JOB, JOB.expected("typed")),
            "Flink": flink,
            "without dedup": partial(rainband, SMALL, JOB, JOB.expected(dedup=False)),
        },
    )
    cpu = {program: cost.cpu / JOB.records * 1e6 for program, cost in costs.items()}
    chart.draw(
        {
            "rainband, ingest": cpu["ingest"],
            "A bare loop, with no guarantee": cpu["floor"],
            "rainband, typed in Rust": cpu["typed"],
            "Flink 2.2.1": cpu["Flink"],
        }
    )

    def ratio(one: str, other: str) -> tuple[float, str]:
        return cpu[one] / cpu[other], f"{cpu[one]:.2f} against {cpu[other]:.2f} CPU s per million"

    to_floor, of_floor = ratio("ingest", "floor")
    to_flink, of_flink = ratio("Flink", "ingest")
    to_typed, of_typed = ratio("Flink", "typed")
    peaks = f"floor {costs['floor'].peak_mib:.0f}, Flink {costs['Flink'].peak_mib:,.0f}"
    return [
        Figure("The job: CPU of `ingest` / the floor's", to_floor, most=1.2, detail=of_floor),
        Figure("CPU of Flink / that of `ingest`", to_flink, least=7, detail=of_flink),
        Figure("CPU of Flink / that of the typed job", to_typed, least=4, detail=of_typed),
        Figure("Peak MiB of `ingest`", costs["ingest"].peak_mib, most=512, detail=peaks),
        Figure('Peak MiB without dedup, at `memory = "64MiB"`', costs["without dedup"].peak_mib, most=128),
    ]


def scale(rounds: int) -> list[Figure]:
    topics = {
        "base": Topic(2_000_000),
        "records": Topic(20_000_000),
        "partitions": Topic(2_000_000, partitions=80),
        "message size": Topic(200_000, times_the_size=10),
    }
    runs = {what: partial(rainband, INGEST, topic.ensure(), topic.expected()) for what, topic in topics.items()}
    cpu = {
        what: cost.cpu / topics[what].expected().size * 1e9 for what, cost in median_costs(rounds, dict(runs)).items()
    }
    base = cpu.pop("base")
    return [
        Figure(
            f"Ten times the {what}: CPU per byte / before",
            cost / base,
            most=1.25,
            detail=f"{cost:.2f} against {base:.2f} CPU s per GB",
        )
        for what, cost in cpu.items()
    ]


def across(rounds: int) -> list[Figure]:
    JOB.ensure()
    return [across_on(1, "one worker", rounds), across_on(4, "four workers", rounds)]


def across_on(workers: int, label: str, rounds: int) -> Figure:
    programs = {scope: [*INGEST, f"--set=dedup.scope={scope}"] for scope in ("partition", "global")}
    costs = median_costs(rounds, {s: partial(rainband, p, JOB, JOB.expected(), workers) for s, p in programs.items()})
    within = costs["partition"]
    across = costs["global"]
    cpu = " against ".join(f"{cost.cpu / JOB.records * 1e6:.2f}" for cost in (across, within))
    detail = f"{cpu} CPU s per million; {across.wall:.0f} against {within.wall:.0f} s by the clock"
    what = f"Dedup across partitions, on {label}: CPU / that within them"
    return Figure(what, across.cpu / within.cpu, most=2, detail=detail)


def build_release() -> str:
    folder = f"target/release-{LAST_RELEASE}"
    program = f"{folder}/target/release/topology"
    if not Path(program).exists():
        archive = subprocess.run(["git", "archive", f"--prefix={folder}/", LAST_RELEASE], check=True, stdout=PIPE)
        subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
        subprocess.run(["cargo", "build", "--locked", "--release", "--target-dir=target"], cwd=folder, check=True)
    return program


def against_release(rounds: int) -> list[Figure]:
    JOB.ensure()
    now = partial(rainband, INGEST, JOB, JOB.expected())
    released = partial(rainband, [build_release(), *INGEST[1:]], JOB, JOB.expected())
    return [figure_of_ratios("The job: CPU / that of the last release", cpu_ratios(rounds, now, released), most=1)]
