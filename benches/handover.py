"""Measures how long partitions stall when one of two workers is stopped, and when it is killed.

Run it with `scripts/bench handover`.
"""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from topics import BROKERS, delete_all

PARTITIONS = 6
RECORDS_PER_SECOND = 6000
RUNS = 3
SESSION_TIMEOUT = 45.0
TARGETS = {signal.SIGTERM: 5.0, signal.SIGKILL: SESSION_TIMEOUT + 5.0}


class Worker:
    """A worker process whose progress is read from its /status route."""

    def __init__(self, settings: Path) -> None:
        command = ["target/release/topology", "run", str(settings)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        log = iter(self.process.stderr or [])
        self.url = next(line for line in log if "/metrics" in line).split()[-1].replace("/metrics", "/status")
        threading.Thread(target=lambda: list(log), daemon=True).start()

    def positions(self) -> dict[int, int]:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url, timeout=5) as answer:
                return {p["partition"]: p["settled"] or 0 for p in json.load(answer)["partitions"]}
        except OSError:
            return {}


def load(topic: str, is_over: threading.Event) -> None:
    producer = Producer(BROKERS)
    number = 0
    while not is_over.wait(0.02):
        for _ in range(RECORDS_PER_SECOND // 50):
            number += 1
            producer.produce(topic, json.dumps({"id": number}), partition=number % PARTITIONS)
        producer.poll(0)
    producer.flush()


def longest_stall(survivor: Worker, victim: Worker, signal_number: signal.Signals) -> float:
    """Signals `victim`, and returns the longest time for which any partition did not pass its highest offset."""
    while len(survivor.positions()) != PARTITIONS // 2 or len(victim.positions()) != PARTITIONS // 2:
        time.sleep(0.1)
    time.sleep(10)
    furthest = victim.positions() | survivor.positions()
    moved = dict.fromkeys(furthest, time.monotonic())
    longest = 0.0
    # The first offset after a move is only the committed offset that was loaded, so wait for several advances.
    steps = dict.fromkeys(furthest, 0)
    victim.process.send_signal(signal_number)
    while min(steps.values()) < 5:
        time.sleep(0.02)
        held = survivor.positions()
        now = time.monotonic()
        for partition, position in (victim.positions() | held).items():
            if position > furthest[partition]:
                longest = max(longest, now - moved[partition])
                furthest[partition] = position
                moved[partition] = now
                steps[partition] += len(held) == PARTITIONS
    victim.process.wait()
    return longest


def main() -> int:
    name = f"handover-{uuid.uuid4().hex[:8]}"
    admin = AdminClient(BROKERS)
    is_over = threading.Event()
    admin.create_topics([NewTopic(name, PARTITIONS, 1)])[name].result()
    loader = threading.Thread(target=load, args=(name, is_over))
    workers: list[Worker] = []
    has_missed = False
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "topology.toml")
        settings.write_text(
            f"name = '{name}'\nkafka.topics = '{name}'\ndedup.key = 'id'\nworker.http = ':0'\n"
            f"files.url = 'hdfs://127.0.0.1:8020/bench/{name}'\n"
        )
        loader.start()
        try:
            workers.append(Worker(settings))
            for signal_number, target in TARGETS.items():
                times = []
                for _ in range(RUNS):
                    workers.append(Worker(settings))
                    times.append(longest_stall(workers[0], workers[-1], signal_number))
                has_missed |= max(times) > target
                print(
                    f"{signal_number.name}: median {statistics.median(times):.1f} s, longest {max(times):.1f} s, aim {target:.0f} s"
                )
        finally:
            is_over.set()
            loader.join()
            for worker in workers:
                worker.process.kill()
                worker.process.wait()
            delete_all(name)
            subprocess.run(
                ["scripts/stack", "hdfs", "-rm", "-r", "-f", f"/bench/{name}"], check=False, capture_output=True
            )
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
