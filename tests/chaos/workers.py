"""Runs the three workers of the chaos run on job.toml, and restarts them as a supervisor would."""

import json
import os
import re
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

from .proxy import Proxy
from .servers import BROKERS, HTTP_ERRORS, stack
from .support import Failure, background, http, pause, wait_for

HERE = Path(__file__).parent
JOB = HERE / "job.toml"
GROUP = "chaos"


def reap(process: "subprocess.Popen[bytes]") -> int:
    """Waits for a process, and deletes libfaketime's files, which would stop a later process with the same id."""
    status = process.wait(60)
    for name in "faketime_shm", "sem.faketime_sem":
        Path(f"/dev/shm/{name}_{process.pid}").unlink(missing_ok=True)
    return status


class Worker:
    """One worker process, and its log across restarts."""

    def __init__(self, name: str, program: Path, folder: Path, variables: dict[str, str]) -> None:
        self.name = name
        self.program = program
        self.log = folder / f"{name}.log"
        # Each worker is a different HDFS user, so that access can be denied to one alone.
        self.variables = os.environ | variables | {"CHAOS_WORKER": name, "HADOOP_USER_NAME": name}
        self.is_denied = False
        self.lock = threading.RLock()
        self.process: subprocess.Popen[bytes] | None = None
        self.began_at = 0
        self.url = ""

    def start(self) -> None:
        with self.lock, self.log.open("ab") as log:
            self.began_at = log.tell()
            self.process = subprocess.Popen([self.program, "run", JOB], env=self.variables, stdout=log, stderr=log)
            served = wait_for(
                f"`{self.name}` to start", lambda: self.find_in_log(r"serving (\S+)/metrics", self.began_at), 60
            )
            self.url = served[1]

    def stop(self, signal_number: signal.Signals) -> None:
        with self.lock:
            if self.process:
                self.process.send_signal(signal_number)
                status = reap(self.process)
                self.process = None
                self.check_exit(status, expected=0 if signal_number == signal.SIGTERM else -signal_number)

    def restart(self, signal_number: signal.Signals) -> None:
        with self.lock:
            self.stop(signal_number)
            self.start()

    def supervise(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if self.process and (status := self.process.poll()) is not None:
                    self.check_exit(status, expected=None)
                    self.start()
            finally:
                self.lock.release()

    def check_exit(self, status: int, expected: int | None) -> None:
        """Fails unless the exit status is the expected one, or is due to a denial that a fault has set up."""
        if status != expected and not (status == 1 and self.is_denied and self.was_denied()):
            raise Failure(f"`{self.name}` exited with {status}: see {self.log}")

    def was_denied(self) -> bool:
        return bool(self.find_in_log("Permission denied", self.began_at))

    def mark(self) -> int:
        """Returns the current end of the log, for `find_in_log`."""
        return self.log.stat().st_size

    def find_in_log(self, pattern: str, since: int = 0) -> re.Match[str] | None:
        with self.log.open("rb") as log:
            log.seek(since)
            return re.search(pattern, log.read().decode(errors="replace"))

    def status(self) -> dict[str, Any]:
        try:
            return dict(json.loads(http(f"{self.url}/status", timeout=1)))
        except HTTP_ERRORS:
            return {"holdups": []}

    @property
    def pid(self) -> int:
        if not self.process:
            raise Failure(f"`{self.name}` is not running")
        return self.process.pid


class Workers:
    """The three workers.

    `steady` is never the target of a fault, `remote` reaches Kafka and the NameNodes through proxies, and `skewed`
    has a clock that can be moved.
    """

    def __init__(self, program: Path, folder: Path, disk: Path, window_ms: int) -> None:
        self.program = program
        self.folder = folder
        self.clock = folder / "clock"
        conf = Path(stack("hadoop-conf"))
        # Two workers keep their state on the disk that fills up.
        self.state = disk / "state"
        self.variables = {
            "CHAOS_BROKERS": BROKERS,
            "CHAOS_DISK": str(disk / "files"),
            "CHAOS_KEY": "id",
            "CHAOS_WINDOW": f"{window_ms}ms",
            "HADOOP_CONF_DIR": str(conf),
            "RAINBAND_STATE_DIR": str(self.state),
        }
        self.proxies = {f"broker{n}": Proxy(19390 + n, 19290 + n) for n in (1, 2, 3)}
        self.proxies |= {f"namenode{n}": Proxy(19030 + n, 19020 + n) for n in (1, 2)}
        self.steady = Worker("steady", program, folder, self.variables | {"RAINBAND_STATE_DIR": str(folder / "state")})
        self.remote = Worker("remote", program, folder, self.variables | self.by_proxies(conf))
        self.skewed = Worker("skewed", program, folder, self.variables | self.with_own_clock())
        self.all = [self.steady, self.remote, self.skewed]

    def by_proxies(self, conf: Path) -> dict[str, str]:
        own = self.folder / "proxied-conf"
        own.mkdir()
        for file in conf.glob("*.xml"):
            text = file.read_text()
            for proxy in self.proxies.values():
                text = text.replace(f":{proxy.target}<", f":{proxy.port}<")
            (own / file.name).write_text(text)
        brokers = ",".join(f"127.0.0.1:{proxy.port}" for name, proxy in self.proxies.items() if "broker" in name)
        return {"CHAOS_BROKERS": brokers, "HADOOP_CONF_DIR": str(own)}

    def with_own_clock(self) -> dict[str, str]:
        shim = self.folder / "timedwait.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, HERE / "timedwait.c"], check=True)
        self.skew(0)
        return {
            "LD_PRELOAD": f"{shim} {os.environ['LIBFAKETIME']}",
            "FAKETIME_TIMESTAMP_FILE": str(self.clock),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def skew(self, hours: int) -> None:
        draft = self.clock.with_suffix(".new")
        draft.write_text(f"{hours:+}h\n")
        draft.replace(self.clock)

    def start(self) -> None:
        for worker in self.all:
            worker.start()
        background("the supervisor", self.supervise)

    def supervise(self) -> None:
        while True:
            pause(0.5)
            for worker in self.all:
                worker.supervise()

    def kill(self) -> None:
        for worker in self.all:
            with worker.lock:
                if worker.process:
                    worker.process.kill()
                    reap(worker.process)
                    worker.process = None

    def audit(self, *options: str) -> None:
        report = self.command("audit", *options)
        if report["faults"]:
            raise Failure(f"the audit has found {report['faults']}")

    def command(self, name: str, *options: str) -> dict[str, Any]:
        """Runs a command on the job, with the steady worker's settings, and returns its report."""
        variables = self.steady.variables | {"CHAOS_WORKER": name}
        command = [str(self.program), name, str(JOB), "--json", *options]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900, check=False)
        with (self.folder / f"{name}.log").open("a") as log:
            log.write(done.stderr + done.stdout)
        if done.returncode:
            raise Failure(f"`{name}` exited with {done.returncode}: {(done.stdout + done.stderr)[-2000:]}")
        return dict(json.loads(done.stdout))
