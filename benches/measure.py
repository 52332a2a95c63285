"""What the benchmarks share: measuring a program's CPU, time and memory, and comparing a result with its target."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import topics

TOPOLOGY = "target/release/topology"
PEERS = "target/floor/release"

T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    """The CPU seconds, elapsed seconds and peak memory of a run."""

    cpu: float
    wall: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} s of CPU in {self.wall:.1f} s, {self.peak_mib:.0f} MiB"


@dataclass(frozen=True)
class Figure:
    """A result and its target range. It prints as a row of the table in docs/performance.md."""

    what: str
    value: float
    least: float = 0
    most: float = float("inf")
    detail: str = ""

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        target = f"at least {self.least:.3g}" if self.least else f"at most {self.most:.3g}"
        target = "none" if (self.least, self.most) == (0, float("inf")) else target
        reached = f"{self.value:.3g}" + ("" if self.is_met else ", **missed**")
        return f"| {self.what} | {target} | {reached} | {self.detail} |"


def measure(command: list[str]) -> Cost:
    """Runs a command under GNU time, since a direct child's peak memory would include this process's."""
    began = time.monotonic()
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile("r") as peak:
        process = subprocess.Popen(["time", "-f", "%M", "-o", peak.name, *command], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read().decode()}")
        return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - began, int(peak.read()) / 1024)


def measure_together(command: list[str], copies: int) -> Cost:
    """Runs copies at once. Returns their total CPU, the time of the slowest and the peak of the largest."""
    with ThreadPoolExecutor(copies) as pool:
        costs = list(pool.map(measure, [command] * copies))
    return Cost(sum(c.cpu for c in costs), max(c.wall for c in costs), max(c.peak_mib for c in costs))


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            if process.poll() is not None:
                log.seek(0)
                sys.exit(f"{command[0]} ended:\n{log.read().decode()}")
            process.terminate()


@contextmanager
def fresh_name() -> Iterator[str]:
    """Yields a new topology name, and deletes that topology's topics and state afterwards."""
    name = f"bench-{uuid.uuid4().hex[:8]}"
    try:
        yield name
    finally:
        topics.delete_all(name)
        shutil.rmtree(Path(os.environ["RAINBAND_STATE_DIR"], name), ignore_errors=True)


def settings(name: str, topic: str, *others: str) -> list[str]:
    return [f"--set={setting}" for setting in (f"name={name}", f"kafka.topics={topic}", *others)]


def run_alternately(rounds: int, programs: dict[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Runs each program once in each round, so that changes in the machine's load affect all alike."""
    results: dict[str, list[T]] = {name: [] for name in programs}
    for _ in range(rounds):
        for name, run in programs.items():
            results[name].append(run())
            print(f"{name}: {results[name][-1]}", file=sys.stderr)
    return results


def cpu_ratios(rounds: int, one: Callable[[], Cost], other: Callable[[], Cost]) -> list[float]:
    """Returns the ratio of the CPU of `one` to that of `other`, for each round.

    The two run at once, since a shared machine's speed varies by several times the difference to be measured.
    """
    ratios = []
    with ThreadPoolExecutor() as pool:
        for _ in range(rounds):
            runs = [pool.submit(one), pool.submit(other)]
            first, second = (run.result() for run in runs)
            print(f"{first}, beside {second}", file=sys.stderr)
            ratios.append(first.cpu / second.cpu)
    return ratios


def figure_of_ratios(what: str, ratios: list[float], most: float) -> Figure:
    detail = f"rounds from {min(ratios):.3f} to {max(ratios):.3f}"
    return Figure(what, statistics.median(ratios), most=most, detail=detail)


def median_costs(rounds: int, programs: dict[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Returns each program's median CPU and time, and its highest peak memory."""
    return {
        name: Cost(
            statistics.median(run.cpu for run in runs),
            statistics.median(run.wall for run in runs),
            max(run.peak_mib for run in runs),
        )
        for name, runs in run_alternately(rounds, programs).items()
    }


def check(program: str, found: topics.Output, right: topics.Output) -> None:
    if found != right:
        sys.exit(f"{program} wrote {found}, not {right}")
