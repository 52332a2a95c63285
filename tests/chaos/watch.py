"""Checks that run during the faults: published files never change, and the steady worker does not leak."""

import os
import re
import statistics
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from .load import TOPICS
from .servers import HTTP_ERRORS, Hdfs
from .support import Failure, background


class FileMonitor:
    """Reads each file as soon as it is listed. `verify` later checks that each is unchanged."""

    def __init__(self, hdfs: Hdfs) -> None:
        self.hdfs = hdfs
        self.checksums: dict[str, int] = {}
        self.lengths: dict[str, int] = {}
        self.is_over = threading.Event()
        self.thread = background("the reader", self.follow)

    def follow(self) -> None:
        while not self.is_over.wait(0.5 + len(self.lengths) / 2000):
            for topic in TOPICS:
                with suppress(*HTTP_ERRORS):
                    self.read_new(f"/chaos/{topic}")

    def read_new(self, folder: str) -> None:
        listed = self.hdfs.files(folder)
        for path, length in listed.items():
            if self.lengths.setdefault(path, length) != length:
                raise Failure(f"{path} was listed with {self.lengths[path]} bytes, and then with {length}")
        for path in listed.keys() - self.checksums.keys():
            content = self.hdfs.read(path)
            if len(content) != listed[path] or not content.endswith(b"\n"):
                raise Failure(f"{path} was not whole: {len(content)} of {listed[path]} bytes")
            self.checksums[path] = zlib.crc32(content)

    def finish(self) -> dict[str, int]:
        self.is_over.set()
        self.thread.join()
        return self.checksums


def resident_mib(pid: int, field: str = "VmRSS") -> float:
    [kib] = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


class ResourceMonitor:
    """Samples a process's memory and open file descriptors every second."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.memory: list[float] = []
        self.descriptors: list[float] = []
        self.is_over = threading.Event()
        self.thread = background("the gauge", self.follow)

    def follow(self) -> None:
        while not self.is_over.wait(1):
            # If the worker has exited, the supervisor thread reports why.
            with suppress(OSError, ValueError):
                self.memory.append(resident_mib(self.pid))
                self.descriptors.append(len(os.listdir(f"/proc/{self.pid}/fd")))

    def finish(self) -> None:
        self.is_over.set()
        self.thread.join()


def quarters(samples: list[float]) -> list[float]:
    """Returns the median of each quarter of the samples, which ignores the peaks of single faults."""
    return [statistics.median(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4]) for n in range(4)]
