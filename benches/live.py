"""Long-running workers and a steady producer, for the benchmarks in many_topics.py and skew.py."""

import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Producer

import clicks
from measure import TOPOLOGY
from topics import BROKERS, Output

Partition = tuple[str, int]


def fetch(url: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
        return json.load(answer)


class Load:
    """Sends distinct clicks, at a rate for each partition."""

    def __init__(self, rates: dict[Partition, float]) -> None:
        self.rates = rates
        self.sent = Counter[Partition]()
        self.size = self.checksum = 0
        self.is_over = threading.Event()
        self.thread = threading.Thread(target=self.send)

    def send(self) -> None:
        producer = Producer({**BROKERS, "compression.type": "lz4", "linger.ms": 500, "enable.idempotence": True})
        values = (value.encode() for n, (_, value) in enumerate(clicks.clicks(10**12)) if not clicks.is_repeat(n))
        began = time.monotonic()
        while not self.is_over.wait(0.5):
            seconds = time.monotonic() - began
            for (topic, partition), rate in self.rates.items():
                for _ in range(int(rate * seconds) - self.sent[topic, partition]):
                    value = next(values)
                    while len(producer) > 90_000:
                        producer.poll(0.05)
                    producer.produce(topic, value, partition=partition)
                    self.sent[topic, partition] += 1
                    self.size = self.size + len(value) + 1
                    self.checksum = self.checksum + zlib.crc32(value + b"\n")
            producer.poll(0)
        producer.flush()

    def output(self) -> Output:
        return Output(self.sent.total(), self.size, self.checksum)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_over.set()
        self.thread.join()


class Worker:
    """A worker process that is observed through its /status route and /proc."""

    def __init__(self, name: str, settings: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        path = Path(self.folder.name, "topology.toml")
        path.write_text(f"name = '{name}'\nworker.http = ':0'\n{settings}")
        self.began = time.monotonic()
        self.process = subprocess.Popen(
            [TOPOLOGY, "run", path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        log = iter(self.process.stderr or [])
        self.url = next(line for line in log if "/metrics" in line).split()[-1].replace("/metrics", "/status")
        warnings = (line for line in log if "WARN" in line.upper() or "ERROR" in line.upper())
        threading.Thread(target=sys.stderr.writelines, args=[warnings], daemon=True).start()

    def status(self) -> Any:
        return fetch(self.url)

    def positions(self) -> dict[Partition, int]:
        return {(p["topic"], p["partition"]): p["settled"] or 0 for p in self.status()["partitions"]}

    def catch_up(self, load: Load) -> None:
        while any(position < load.sent[place] for place, position in self.positions().items()):
            time.sleep(0.5)

    def figure(self, name: str) -> int:
        """Returns a numeric field of /proc/PID/status, such as VmHWM."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
        self.folder.cleanup()
