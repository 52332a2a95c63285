"""Injects faults into real servers and workers under load, and then accounts for every record."""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from . import copies, schedule, servers, verify
from .faults import Faults
from .load import TOPICS, Load, window_ms
from .servers import Hdfs, Kafka
from .support import BEGAN, Failure, build, give_up, log_progress, pause, wait_for
from .watch import FileMonitor, ResourceMonitor, quarters
from .workers import GROUP, Workers

# The allowed growth from the second quarter of the run to the last. The first quarter is warm-up.
MOST_GROWTH = {"memory, MiB": 16, "descriptors": 12}
# A run shorter than this is all warm-up, so it is allowed three times `MOST_GROWTH`.
WARM_SECONDS = 600


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--long", action="store_true", help="a release build, and faults of full length")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="decides the order of the faults")
    parser.add_argument("--minutes", type=float, help="the least time of faults (1; with --long, 30)")
    parser.add_argument("--records", type=int, help="to send in that time (100,000; with --long, 10,000,000)")
    parser.add_argument("--faults", type=int, help="the least number (each kind once; with --long, 200 in 30 minutes)")
    parser.add_argument("--program", type=Path, help="a built `topology`, instead of building one")
    given = parser.parse_args()
    given.minutes = given.minutes or (30 if given.long else 1)
    given.records = given.records or int(given.minutes * 10_000_000 / 30 if given.long else given.minutes * 100_000)
    given.faults = given.faults or (int(given.minutes * 200 / 30) if given.long else 0)
    given.per_second = given.records / given.minutes / 60
    return given


def prepare(kafka: Kafka, hdfs: Hdfs) -> None:
    """Creates the folders, the topics and the table."""
    # The workers are three users, and the folders that they make later inherit this mode.
    for folder in "", "/_ledger", "/_staging", *(f"/{topic}" for topic in TOPICS):
        hdfs.call("PUT", f"/chaos{folder}", "MKDIRS&permission=777")
    for topic, partitions in TOPICS.items():
        kafka.create(topic, partitions)
    with servers.cassandra() as session:
        session.execute("CREATE KEYSPACE chaos WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")
        session.execute("CREATE TABLE chaos.rows (p int, k int, n int, v int, PRIMARY KEY ((p, k)))")


def report(
    injected: Counter[str], records: int, tallies: dict[str, verify.Tally], monitor: ResourceMonitor
) -> list[str]:
    """Prints the results, and returns a description of each failure."""
    wrong = []
    audits = injected.pop(schedule.AUDIT)
    print(f"\n{injected.total()} faults, {records:,} records; clean audits beside the workers: {audits}\n")
    for kind, count in sorted(injected.items()):
        print(f"{kind:28}{count:>12}")
    print(f"\n{'':28}{'found':>12}{'lost':>9}{'doubled':>9}{'other':>9}")
    for name, tally in tallies.items():
        lost = tally.faults["lost"]
        doubled = tally.faults["doubled"]
        print(f"{name:28}{tally.found:>12,}{lost:>9}{doubled:>9}{tally.faults.total() - lost - doubled:>9}")
        wrong += [f"{name}: {tally.faults[fault]} {fault}, such as {each}" for fault, each in tally.examples.items()]
    print(f"\n{'the steady worker':28}{'medians of the quarters':>24}{'peak':>9}")
    for (name, most), samples in zip(MOST_GROWTH.items(), (monitor.memory, monitor.descriptors), strict=True):
        medians = quarters(samples)
        most *= 1 if len(samples) >= WARM_SECONDS else 3
        print(f"{name:28}{''.join(f'{median:>6.0f}' for median in medians)}{max(samples):>9.0f}")
        if medians[3] - medians[1] > most:
            wrong.append(f"{name}: grew by more than {most}")
    return wrong


def change_key_and_replay(workers: Workers, kafka: Kafka, load: Load) -> None:
    """Checks that dedup stays right when its key changes and when dead letters are replayed.

    The workers have stopped, and the last keys that they kept have not expired.
    """
    log_progress("changing the key, and replaying the dead letters beside a worker")
    load.copies.key = workers.steady.variables["CHAOS_KEY"] = "order"
    workers.steady.start()
    load.send_more_copies(3000)
    wait_for("the lag to reach zero again", lambda: kafka.committed(GROUP) == load.sent, 120)
    load.copies.note_replay(int(time.time() * 1000))
    workers.command("replay", "--dead-letters", f"--topic={copies.TOPIC}", "--set=files.copies.when=true")
    workers.steady.stop(signal.SIGTERM)


def run(given: argparse.Namespace, workers: Workers, disk: Path) -> list[str]:
    """Runs the load, the faults and the checks, and returns a description of each failure."""
    kafka = Kafka()
    hdfs = Hdfs()
    prepare(kafka, hdfs)
    load = Load(given.per_second, given.seed)
    until = time.monotonic() + given.minutes * 60
    workers.start()
    # A worker tolerates a slow clock only once a partition has a committed timestamp: see docs/guarantees.md.
    wait_for("the first commits", lambda: sum(at > 0 for at in kafka.committed(GROUP).values()) == len(load.sent))
    file_monitor = FileMonitor(hdfs)
    monitor = ResourceMonitor(workers.steady.pid)

    def is_enough(faults: int) -> bool:
        return bool(time.monotonic() > until and faults >= given.faults and load.total >= given.records)

    injected = schedule.inject(Faults(workers, kafka, hdfs, disk / "ballast", given.long), given.seed, is_enough)
    monitor.finish()
    sent = load.finish()
    log_progress("all is healed; waiting for the lag to reach zero")
    wait_for("the lag to reach zero", lambda: kafka.committed(GROUP) == sent, 600 if given.long else 120)
    first_seen = file_monitor.finish()
    for worker in workers.all:
        worker.stop(signal.SIGTERM)
    change_key_and_replay(workers, kafka, load)
    pause(0)

    log_progress("reading everything back")
    rejects = verify.read_dead_letters(kafka)
    sent = {partition: count for partition, count in sent.items() if partition[0] != copies.TOPIC}
    tallies = {
        "lines on HDFS": verify.on_hdfs(hdfs, sent, first_seen),
        "lines on disk": verify.on_disk(disk / "files", sent),
        "rows": verify.rows(sent),
        "dead letters": verify.dead_letters(rejects, sent),
        "copies across partitions": verify.across_partitions(hdfs, load.copies, rejects),
    }
    wrong = report(injected, load.total, tallies, monitor)
    print(f"\n{len(first_seen):,} files were read as they appeared")
    wrong += [f"`{worker.name}` panicked" for worker in workers.all if worker.find_in_log("panicked")]
    wrong += [
        f"nothing passed the proxy of {name}" for name, proxy in workers.proxies.items() if not proxy.forwarded_bytes
    ]
    wrong += [] if first_seen else ["the reader saw no file"]
    try:
        workers.audit("--deep")
        print("the deep audit is clean")
    except Failure as failure:
        wrong.append(str(failure))
    return wrong


def main() -> int:
    given = options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    built = given.program or build(given.long)
    folder = Path(tempfile.mkdtemp(prefix="rainband-chaos-"))
    log_progress(f"seed {given.seed}; the workers' logs are in {folder}")
    # The program is copied, so that a build during the run cannot change what is restarted.
    program = Path(shutil.copy(built, folder / "topology"))
    disk = folder / "disk"
    disk.mkdir()
    size = (64 << 20) + given.records * 20
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], check=True)
    wrong = ["interrupted"]
    try:
        with servers.running():
            workers = Workers(program, folder, disk, window_ms(given.per_second))
            try:
                wrong = run(given, workers, disk)
            finally:
                give_up("the run is over")
                workers.kill()
    except Failure as failure:
        wrong = [str(failure)]
    finally:
        if wrong and (disk / "files").exists():
            shutil.copytree(disk / "files", folder / "files")
        subprocess.run(["umount", "--lazy", disk], check=True)
        program.unlink()
    for each in wrong:
        print(f"FAILED: {each}")
    if wrong:
        print(f"Seed {given.seed}. See {folder}; `scripts/stack --cluster up` brings the servers back as they were.")
        return 1
    shutil.rmtree(folder)
    print(f"Passed in {time.monotonic() - BEGAN:.0f} s, with seed {given.seed}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
