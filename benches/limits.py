"""Checks that memory stays within its setting, and that the time to start does not grow with the ledger."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from confluent_kafka import Producer

import clicks
from chaos import servers
from chaos.support import Failure, background, build, log_progress, pause, wait_for
from chaos.watch import resident_mib

MEMORY_MIB = 64
PARTITIONS = 4
# About 67 MiB.
BACKLOG = 250_000
# The seconds of an outage. They exceed the deadlines of both sinks, so that retries are measured too.
OUTAGE = 40
# The server to freeze, and the sink that needs it.
SINKS = {
    "cassandra": "cassandra = { hosts = '127.0.0.1:19042', table = 'limits.clicks' }",
    "datanode": "files.url = 'hdfs://ha/limits'",
}
# `worker.memory` at its default, and what the program may take besides.
PEAK_MIB = 256 + 96
INPUT_BYTES = 500_000_000
# The session outlasts the time that the worker is frozen.
LONG_SESSION = "kafka.properties.'session.timeout.ms' = '290000'"
FEW_COMMITS = 100
STARTS = 9
SLOWER_BY = 1.25
SLOWER_BY_SECONDS = 0.05


class Worker:
    """A worker process. `reading_after` is the seconds from its start until it reads a partition."""

    def __init__(self, program: Path, settings: Path) -> None:
        self.began = time.monotonic()
        self.reading_after = 0.0
        self.log: list[str] = []
        self.process = subprocess.Popen(
            [program, "run", settings], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        background("the worker's log", self.follow)

    def follow(self) -> None:
        for line in self.process.stderr or []:
            self.log.append(line)
            if " reading `" in line and not self.reading_after:
                self.reading_after = time.monotonic() - self.began

    def check(self) -> None:
        if self.process.poll() is not None:
            raise Failure(f"the worker exited:\n{''.join(self.log[-20:])}")

    def is_reading(self) -> bool:
        self.check()
        return bool(self.reading_after)


@contextmanager
def reading(program: Path, settings: Path) -> Iterator[Worker]:
    worker = Worker(program, settings)
    try:
        wait_for("the worker to read", worker.is_reading)
        yield worker
    finally:
        worker.process.terminate()
        worker.process.wait()


def job(folder: Path, name: str, *lines: str) -> Path:
    settings = folder / f"{name}.toml"
    common = f"name = '{name}'", f"kafka.brokers = '{servers.BROKERS}'", f"kafka.topics = '{name}'"
    settings.write_text("\n".join(common + lines))
    return settings


def send(topic: str, records: Iterable[tuple[str, str]], codec: str) -> int:
    """Sends the records, and returns the total size of their values in bytes."""
    producer = Producer(servers.CLIENT | {"compression.type": codec, "linger.ms": 50, "enable.idempotence": True})
    size = 0
    for n, (key, value) in enumerate(records):
        while n % 1000 == 0 and len(producer) > 50_000:
            producer.poll(0.01)
        producer.produce(topic, value, key)
        size += len(value)
    if producer.flush(60):
        raise Failure("some records were not sent")
    return size


def through_outage(
    program: Path, settings: Path, server: str, records: Iterable[tuple[str, str]], codec: str = "lz4"
) -> tuple[float, float, float]:
    """Sends a backlog while `server` is frozen. Returns the MiB of the backlog, the idle worker and its peak."""
    with reading(program, settings) as worker:
        pause(3)
        idle = resident_mib(worker.process.pid)
        with servers.frozen(int(servers.stack("pid", server))):
            # The worker wakes to the whole backlog, so that its fetches are as large as they get.
            with servers.frozen(worker.process.pid):
                size = send(settings.stem, records, codec)
            pause(OUTAGE)
            worker.check()
            peak = resident_mib(worker.process.pid, "VmHWM")
        if not any("is waiting" in line or "has not answered" in line for line in worker.log):
            raise Failure(f"the worker did not wait for {server}:\n{''.join(worker.log)}")
        worker.process.kill()
    return size / 2**20, idle, peak


def memory(program: Path, folder: Path, kafka: servers.Kafka) -> bool:
    with servers.cassandra() as session:
        session.execute(
            "CREATE KEYSPACE limits WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
        )
        session.execute("CREATE TABLE limits.clicks (id text PRIMARY KEY, page text, agent text, cart text)")
    print(f"| Frozen | Backlog MiB | Idle MiB | Peak MiB | Above idle, of {MEMORY_MIB} |\n|---|---|---|---|---|")
    most = 0.0
    for (server, sink), times in itertools.product(SINKS.items(), (1, 10)):
        name = f"memory-{server}-{times}"
        kafka.create(name, PARTITIONS)
        settings = job(folder, name, sink, f"worker.memory = '{MEMORY_MIB}MiB'", LONG_SESSION)
        size, idle, peak = through_outage(program, settings, server, clicks.clicks(BACKLOG * times))
        print(f"| {server} | {size:.0f} | {idle:.0f} | {peak:.0f} | {peak - idle:.0f} |", flush=True)
        most = max(most, peak - idle)
    return most <= MEMORY_MIB


def peak_of_command(*command: str | Path) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0.0
    while process.poll() is None:
        # A process that has just ended has no memory to report.
        with suppress(ValueError):
            peak = resident_mib(process.pid, "VmHWM")
        time.sleep(0.02)
    if process.returncode:
        raise Failure(f"{command} has failed")
    return peak


def write_input(path: Path) -> None:
    size = 0
    with path.open("w") as file:
        for _, value in clicks.clicks(INPUT_BYTES // 200):
            size += file.write(value + "\n")
            if size >= INPUT_BYTES:
                return


def measure_peaks(program: Path, folder: Path, kafka: servers.Kafka) -> Iterator[tuple[str, float]]:
    for name in "enlarged", "zstd", "input":
        kafka.create(name, PARTITIONS)
    hdfs = SINKS["datanode"], LONG_SESSION

    settings = job(folder, "enlarged", *hdfs, f"shape.add.pad = \"'{'x' * 8192}'\"")
    yield "8 KB added to each record", through_outage(program, settings, "datanode", clicks.clicks(4 * BACKLOG))[2]

    padded = ((str(n), json.dumps({"id": n, "pad": "x" * 4096})) for n in range(2 * BACKLOG))
    yield "A backlog in zstd", through_outage(program, job(folder, "zstd", *hdfs), "datanode", padded, "zstd")[2]

    settings = job(folder, "input", *hdfs)
    lines = folder / "input.jsonl"
    write_input(lines)
    yield "local", peak_of_command(program, "local", settings, "--input", lines, "--out", folder / "out")
    yield "produce", peak_of_command(program, "produce", settings, "--input", lines)


def peaks(program: Path, folder: Path, kafka: servers.Kafka) -> bool:
    print(f"| With default settings | Peak MiB, of {PEAK_MIB} |\n|---|---|")
    most = 0.0
    for case, peak in measure_peaks(program, folder, kafka):
        print(f"| {case} | {peak:.0f} |", flush=True)
        most = max(most, peak)
    return most <= PEAK_MIB


def grow(program: Path, settings: Path, out: Path, commits: int) -> int:
    """Makes a ledger of at least `commits` commits, and returns their number.

    Local mode writes the ledger, since it needs no round trip to Kafka. With many partitions and little memory, most
    records fill a file and get a commit of their own. About a quarter share a commit.
    """
    records = out.with_suffix(".jsonl")
    with records.open("w") as file:
        for n in range(commits * 3 // 2):
            print(json.dumps({"partition": n % 1000, "value": {"pad": "x" * 1100}}), file=file)
    small = "--set", "worker.memory=16MiB", "--set", "files.roll_size=1KiB"
    local = [program, "local", settings, "--envelope", "--input", records, "--out", out, *small]
    for command in local, [program, "seek", settings, "--to", "earliest", "--execute"]:
        ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if ended.returncode:
            raise Failure(ended.stderr)
    # All entries but a claim and the seek are commits.
    made = max(int(path.stem) for path in out.glob("files/_ledger/*/*/[0-9]*.json")) - 2
    if made < commits:
        raise Failure(f"only {made:,} of {commits:,} commits were made")
    return made


def start_up(program: Path, folder: Path, kafka: servers.Kafka, many: int) -> bool:
    jobs = {}
    for name, commits in ("start-few", FEW_COMMITS), ("start-many", many):
        kafka.create(name, 1)
        settings = job(folder, name, f"files.url = 'file://{folder}/{name}/files'")
        log_progress(f"making {commits:,} commits")
        jobs[settings] = grow(program, settings, folder / name, commits)
    times: dict[Path, list[float]] = {settings: [] for settings in jobs}
    # The two jobs alternate, so that changes in the machine's load affect both alike.
    for _, settings in itertools.product(range(STARTS), jobs):
        with reading(program, settings) as worker:
            times[settings].append(worker.reading_after)
    print("| Commits | Median s to start | Least | Most |\n|---|---|---|---|")
    for settings, each in times.items():
        print(f"| {jobs[settings]:,} | {statistics.median(each):.3f} | {min(each):.3f} | {max(each):.3f} |")
    early, late = map(statistics.median, times.values())
    print(f"\nThe limit is {early * SLOWER_BY + SLOWER_BY_SECONDS:.3f} s.")
    return late <= early * SLOWER_BY + SLOWER_BY_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench limits", description=__doc__)
    parser.add_argument("--only", choices=["memory", "peaks", "start-up"])
    parser.add_argument("--commits", type=int, default=100_000)
    parser.add_argument("--program", type=Path, help="a built `topology`, instead of building one")
    given = parser.parse_args()
    program = given.program or build(is_release=True)
    missed = []
    # On a disk, the syncs of so many commits would take hours.
    with servers.running(), tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.environ["HADOOP_CONF_DIR"] = servers.stack("hadoop-conf")
        kafka = servers.Kafka()
        parts: dict[str, Callable[[Path, Path, servers.Kafka], bool]] = {
            "memory": memory,
            "peaks": peaks,
            "start-up": partial(start_up, many=given.commits),
        }
        for name in [given.only] if given.only else parts:
            if not parts[name](program, Path(folder), kafka):
                missed.append(name)
            print()
    print(f"Missed: {', '.join(missed)}." if missed else "Within the limits.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
