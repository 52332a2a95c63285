"""Helpers for the chaos run and benches/limits.py: waits, background threads, logging and the build.

A failure on any thread ends the waits on all others, so that the run stops promptly.
"""

import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
# Longer than any fault, since one fault may delay the recovery from another.
DEFAULT_TIMEOUT = 180.0
BEGAN = time.monotonic()
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# Set at the first failure. From then on, every wait raises at once.
given_up = threading.Event()
failures: list[str] = []


class Failure(Exception):
    """A check has failed, or a wait has timed out."""


def log_progress(text: str) -> None:
    stamp = time.strftime("%H:%M:%S", time.gmtime())
    sys.stderr.write(f"{stamp} {time.monotonic() - BEGAN:5.0f} s  {text}\n")


def give_up(why: str) -> None:
    if not given_up.is_set():
        failures.append(why)
        given_up.set()


def pause(seconds: float) -> None:
    if given_up.wait(seconds):
        raise Failure(failures[0])


def within(seconds: float, probe: Callable[[], T | None]) -> T | None:
    """Polls `probe`, and returns its first true result, or None after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (answer := probe()):
        if time.monotonic() > deadline:
            return None
        pause(0.25)
    return answer


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = DEFAULT_TIMEOUT) -> T:
    if answer := within(seconds, probe):
        return answer
    raise Failure(f"waited {seconds:.0f} s for {what}")


def background(what: str, work: Callable[[], None]) -> threading.Thread:
    """Runs `work` on a thread. An exception there fails the run."""

    def run() -> None:
        try:
            work()
        except Exception as error:  # noqa: BLE001
            give_up(f"{what}: {error if isinstance(error, Failure) else repr(error)}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def http(url: str, method: str = "GET", timeout: float = 10) -> bytes:
    with DIRECT.open(urllib.request.Request(url, method=method), timeout=timeout) as answer:
        return bytes(answer.read())


def build(is_release: bool) -> Path:
    command = ["cargo", "build", "--locked", "--target-dir=target", "--bin=topology", *["--release"] * is_release]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return REPOSITORY / "target" / ("release" if is_release else "debug") / "topology"
