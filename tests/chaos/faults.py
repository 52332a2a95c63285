"""The faults that `schedule` injects. Each breaks something, checks how the workers react, and repairs it."""

import os
import re
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .load import PARTITIONS
from .servers import Hdfs, Kafka, Partition, frozen, stack
from .support import Failure, pause, wait_for, within
from .workers import GROUP, Worker, Workers


@dataclass
class Faults:
    """One method for each kind of fault. `filler` is the file that fills the disk."""

    workers: Workers
    kafka: Kafka
    hdfs: Hdfs
    filler: Path
    is_long: bool

    def seconds(self, short: float, long: float) -> float:
        return long if self.is_long else short

    def watch_for_cause(self, cause: str) -> Callable[[], bool]:
        """Returns a function that tells whether a worker has since named `cause` as its reason to wait."""
        marks = [(worker, worker.mark()) for worker in self.workers.all]

        def is_given() -> bool:
            # The log has only the first cause of an outage. Where faults overlap, the status has the latest.
            return any(worker.find_in_log(f"(?i)(?=.*is waiting).*{cause}", mark) for worker, mark in marks) or any(
                bottleneck["broken"] and re.search(f"(?i){cause}", bottleneck["reason"])
                for worker in self.workers.all
                for bottleneck in worker.status()["holdups"]
            )

        return is_given

    def share(self, worker: Worker) -> set[Partition]:
        """Returns the partitions that the consumer group has assigned to the worker."""
        return self.kafka.members(GROUP).get(worker.name, ("", set()))[1]

    def await_rejoining(self, worker: Worker, mark: int) -> None:
        wait_for(f"`{worker.name}` to rejoin", lambda: self.share(worker))
        # The worker cannot read while HDFS is down, so the next fault does not wait long for that.
        within(5, lambda: worker.find_in_log("reading `", mark))

    def restart_worker(self, worker: Worker, signal_number: signal.Signals) -> None:
        worker.restart(signal_number)
        self.await_rejoining(worker, worker.began_at)

    def freeze_worker(self, worker: Worker) -> None:
        held = wait_for(f"`{worker.name}` to hold partitions", lambda: self.share(worker))
        others = [(other, other.mark()) for other in self.workers.all if other is not worker]
        taken = "|".join(rf"reading `{topic}`, partitions .*\b{n}\b" for topic, n in held)
        with frozen(worker.pid):
            wait_for(f"the group to drop `{worker.name}`", lambda: self.is_dropped(worker))
            wait_for(
                "another worker to take over", lambda: any(other.find_in_log(taken, mark) for other, mark in others)
            )
            pause(self.seconds(0, 4))
            mark = worker.mark()
        self.await_rejoining(worker, mark)

    def is_dropped(self, worker: Worker) -> bool:
        members = self.kafka.members(GROUP)
        return bool(members) and worker.name not in members

    def cut_off(self, server: str) -> None:
        proxy = self.workers.proxies[server]
        with proxy.cut():
            # The longer time is past the deadlines of both clients.
            pause(self.seconds(8, 35))

    def cut_off_from_namenode(self) -> None:
        self.cut_off(self.hdfs.active)

    def cut_off_from_broker(self) -> None:
        held = wait_for("`remote` to hold partitions", lambda: self.share(self.workers.remote))
        self.cut_off(f"broker{wait_for('a leader', lambda: self.kafka.leader(min(held)))}")

    def skew_clock(self, hours: int) -> None:
        """Restarts a worker with a wrong clock, so that it reads uncommitted records again. Then corrects the clock."""
        worker = self.workers.skewed
        with worker.lock:
            worker.stop(signal.SIGKILL)
            self.workers.skew(hours)
            worker.start()
        self.await_rejoining(worker, worker.began_at)
        pause(self.seconds(5, 15))
        there = [time.gmtime(time.time() + hours * 3600 - ago) for ago in (0, 3600)]
        if not worker.find_in_log("|".join(time.strftime("%dT%H:", hour) for hour in there), worker.began_at):
            raise Failure(f"the clock was not moved: see {worker.log}")
        self.workers.skew(0)
        pause(2)

    def deny_folder(self, worker: Worker) -> None:
        first = worker.process
        mark = worker.mark()
        worker.is_denied = True
        self.change_acl("MODIFYACLENTRIES", f"user:{worker.name}:---")
        wait_for("the log to name the denial", lambda: worker.find_in_log("Permission denied", mark))
        within(self.seconds(5, 15), lambda: worker.process is not first)
        self.change_acl("REMOVEACLENTRIES", f"user:{worker.name}:")
        # A worker with one topic that was not denied is still running, with its other topics stopped.
        self.restart_worker(worker, signal.SIGTERM)
        worker.is_denied = False

    def change_acl(self, operation: str, entry: str) -> None:
        def change() -> bool:
            with suppress(OSError):
                self.hdfs.call("PUT", "/chaos", f"{operation}&aclspec={entry}")
                return True
            return False

        wait_for("HDFS to change an ACL", change)

    def freeze_datanode(self) -> None:
        def whole_group() -> object:
            members = self.kafka.members(GROUP)
            shares = [len(share) for _, share in members.values()]
            return shares == [len(PARTITIONS) // 3] * 3 and members

        before = wait_for("the group to settle", whole_group)
        marks = [(worker, worker.mark()) for worker in self.workers.all]
        with frozen(int(stack("pid", "datanode"))):
            # Both times are past max.poll.interval.ms.
            pause(self.seconds(13, 40))
        if wait_for("the group to settle", whole_group) != before or any(
            worker.find_in_log("has reassigned partitions", mark) for worker, mark in marks
        ):
            raise Failure("the group rebalanced while the DataNode was frozen")

    def enter_safe_mode(self) -> None:
        is_explained = self.watch_for_cause("safe ?mode")
        stack("dfsadmin", "-safemode", "enter")
        pause(self.seconds(4, 60))
        wait_for("a worker to say that it waits for safe mode", is_explained)
        stack("dfsadmin", "-safemode", "leave")

    def await_namenode(self, name: str) -> None:
        wait_for(f"{name} to leave safe mode", lambda: self.hdfs.is_ready(name))

    def restart_namenode(self) -> None:
        stack("down", self.hdfs.active)
        stack("up", self.hdfs.active)
        # Left as a standby with no active NameNode, it might never see the last edits, and never leave safe mode.
        stack("haadmin", "-transitionToActive", self.hdfs.active)
        self.await_namenode(self.hdfs.active)

    def fail_over(self, is_killed: bool) -> None:
        old = self.hdfs.active
        new = self.hdfs.standby
        if is_killed:
            stack("down", old)
        stack("haadmin", "-failover", old, new)
        self.hdfs.active = new
        if is_killed:
            stack("up", old)
            self.await_namenode(old)

    def start_broker(self, broker: int) -> None:
        stack("up", f"broker{broker}")
        wait_for("all replicas to be in sync", self.kafka.is_in_sync)

    def kill_leader(self, partition: Partition) -> None:
        leader = wait_for("a leader", lambda: self.kafka.leader(partition))
        stack("down", f"broker{leader}")
        wait_for("another leader", lambda: self.kafka.leader(partition) not in (None, leader))
        pause(self.seconds(0, 10))
        self.start_broker(leader)

    def restart_coordinator(self) -> None:
        broker = wait_for("the group's coordinator", lambda: self.kafka.describe(GROUP)).coordinator
        pid = int(stack("pid", f"broker{broker}"))
        os.kill(pid, signal.SIGTERM)
        within(self.seconds(5, 30), lambda: not Path(f"/proc/{pid}/fd/0").exists())
        stack("down", f"broker{broker}")
        self.start_broker(broker)

    def restart_cassandra(self) -> None:
        is_explained = self.watch_for_cause("`rows`")
        stack("down", "cassandra")
        wait_for("a worker to say that it waits for Cassandra", is_explained)
        stack("up", "cassandra")

    def fill_disk(self) -> None:
        is_explained = self.watch_for_cause("No space left")
        until = time.monotonic() + self.seconds(5, 20)
        with self.filler.open("wb", buffering=0) as filler:

            def keep_full() -> bool:
                # Workers free some space as they discard their staged files.
                with suppress(OSError):
                    while True:
                        filler.write(bytes(1 << 20))
                return time.monotonic() > until and is_explained()

            wait_for("a worker to say that it waits for space", keep_full)
        self.filler.unlink()

    def state_files(self) -> list[Path]:
        return wait_for("keys on the disk", lambda: list(self.workers.state.rglob("*.run")))

    def lose_state(self) -> None:
        self.state_files()
        shutil.rmtree(self.workers.state, ignore_errors=True)

    def damage_state(self) -> None:
        for path in self.state_files():
            # A merge may have deleted the file.
            with suppress(FileNotFoundError), path.open("r+b") as file:
                file.write(bytes(path.stat().st_size // 2))
