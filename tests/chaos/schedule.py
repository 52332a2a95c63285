"""Injects the faults in shuffled rounds. Faults overlap unless they need the same server or worker."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .faults import Faults
from .load import PARTITIONS
from .support import background, log_progress, pause

AUDIT = "audit"
# The seconds for which a fault's target is left alone afterwards, so that work gets done between faults.
RECOVERY_SECONDS = {"hdfs": 12, "kafka": 15, "cassandra": 30, "disk": 20, "remote": 1, "skewed": 1}


@dataclass(eq=False)
class PlannedFault:
    """One injection of a fault."""

    kind: str
    # The servers and workers that no other fault may use meanwhile. The first is the fault's target.
    needs: list[str]
    inject: Callable[[], None]


def plan_round(faults: Faults, rng: random.Random) -> list[PlannedFault]:
    """Returns one shuffled round, with each fault as often as a short or a long run has it."""
    planned: list[PlannedFault] = []

    def add(short: int, long: int, kind: str, needs: str, inject: Callable[[], None]) -> None:
        planned.extend(PlannedFault(kind, needs.split(), inject) for _ in range(long if faults.is_long else short))

    # This fault checks that no rebalance happens, so no fault may hit a worker or a broker meanwhile.
    add(1, 1, "DataNode frozen", "hdfs kafka remote skewed", faults.freeze_datanode)
    add(1, 1, "safe mode", "hdfs", faults.enter_safe_mode)
    add(1, 1, "NameNode restart", "hdfs", faults.restart_namenode)
    add(1, 1, "NameNode failover", "hdfs", partial(faults.fail_over, is_killed=False))
    add(0, 1, "NameNode failover", "hdfs", partial(faults.fail_over, is_killed=True))
    add(1, 2, "leader killed", "kafka", partial(faults.kill_leader, rng.choice(PARTITIONS)))
    add(1, 2, "broker restart", "kafka", faults.restart_coordinator)
    add(1, 2, "Cassandra restart", "cassandra", faults.restart_cassandra)
    add(1, 4, "disk full", "disk", faults.fill_disk)
    add(1, 2, "state lost", "disk", faults.lose_state)
    add(1, 2, "state damaged", "disk", faults.damage_state)
    remote = faults.workers.remote
    skewed = faults.workers.skewed
    for worker in remote, skewed:
        once = int(worker is skewed)
        add(1, 4, "worker killed", worker.name, partial(faults.restart_worker, worker, signal.SIGKILL))
        add(1 - once, 8, "worker stopped", worker.name, partial(faults.restart_worker, worker, signal.SIGTERM))
        add(once, 1, "worker frozen", worker.name, partial(faults.freeze_worker, worker))
    add(1, 1, "cut off from a broker", "remote", faults.cut_off_from_broker)
    add(1, 1, "cut off from the NameNode", "remote", faults.cut_off_from_namenode)
    add(1, 1, "folder denied", "remote", partial(faults.deny_folder, remote))
    add(1, 1, "clock forward", "skewed", partial(faults.skew_clock, rng.randint(2, 30)))
    add(1, 1, "clock back", "skewed", partial(faults.skew_clock, -rng.randint(2, 30)))
    add(1, 1, AUDIT, "hdfs kafka cassandra disk", faults.workers.audit)
    rng.shuffle(planned)
    return planned


def inject(faults: Faults, seed: int, is_enough: Callable[[int], bool]) -> Counter[str]:
    """Injects one whole round, and then more until `is_enough` accepts the number of faults.

    Returns the count of each kind, once every fault is repaired.
    """
    rng = random.Random(seed)
    first = plan_round(faults, rng)
    waiting = list(first)
    injected = Counter[str]()
    running: dict[PlannedFault, threading.Thread] = {}
    recovered_at = dict.fromkeys(RECOVERY_SECONDS, 0.0)

    def run(fault: PlannedFault, delay: float) -> None:
        # The delay keeps a fault from always falling at the same point between two rolls.
        pause(delay)
        log_progress(f"{fault.kind} ({fault.needs[0]})")
        began = time.monotonic()
        fault.inject()
        log_progress(f"    over after {time.monotonic() - began:.0f} s: {fault.kind}")
        if faults.is_long and fault.kind != AUDIT:
            recovered_at[fault.needs[0]] = time.monotonic() + RECOVERY_SECONDS[fault.needs[0]]

    while True:
        running = {fault: thread for fault, thread in running.items() if thread.is_alive()}
        if is_enough(injected.total() - injected[AUDIT]):
            waiting = [fault for fault in waiting if fault in first]
            if not waiting and not running:
                pause(0)
                return injected
        elif sum(fault.needs == ["remote"] or fault.needs == ["skewed"] for fault in waiting) < 4:
            waiting += plan_round(faults, rng)
        taken = {need for fault in running for need in fault.needs}
        taken |= {need for need, at in recovered_at.items() if at > time.monotonic()}
        for fault in list(waiting):
            if taken.isdisjoint(fault.needs):
                waiting.remove(fault)
                injected[fault.kind] += 1
                running[fault] = background(fault.kind, partial(run, fault, rng.uniform(0, faults.seconds(1, 3))))
                taken.update(fault.needs)
            elif fault.needs[0] not in taken:
                # This fault is next for its target, so it reserves its other needs against later faults.
                taken.update(fault.needs)
            else:
                taken.add(fault.needs[0])
        pause(0.1)
