"""Deals the faults in shuffled rounds, and lets those overlap that need different things."""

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
from .support import background, pause, say

AUDIT = "audit"
# After a fault, the seconds of peace for the thing that it harmed. Without them, no work would get done in between.
RESTS = {"hdfs": 12, "kafka": 15, "cassandra": 30, "disk": 20, "remote": 1, "skewed": 1}


@dataclass(eq=False)
class Card:
    kind: str
    # No other card with any of these runs meanwhile. The first is what it harms.
    needs: list[str]
    play: Callable[[], None]


def deal(faults: Faults, chance: random.Random) -> list[Card]:
    cards: list[Card] = []

    def add(short: int, long: int, kind: str, needs: str, play: Callable[[], None]) -> None:
        cards.extend(Card(kind, needs.split(), play) for _ in range(long if faults.is_long else short))

    # Anything that befalls a worker or a broker would rightly cause a rebalance.
    add(1, 1, "DataNode frozen", "hdfs kafka remote skewed", faults.freeze_datanode)
    add(1, 1, "safe mode", "hdfs", faults.enter_safe_mode)
    add(1, 1, "NameNode restart", "hdfs", faults.restart_namenode)
    add(1, 1, "NameNode failover", "hdfs", partial(faults.fail_over, is_killed=False))
    add(0, 1, "NameNode failover", "hdfs", partial(faults.fail_over, is_killed=True))
    add(1, 2, "leader killed", "kafka", partial(faults.kill_leader, chance.choice(PARTITIONS)))
    add(1, 2, "broker restart", "kafka", faults.restart_coordinator)
    add(1, 2, "Cassandra restart", "cassandra", faults.restart_cassandra)
    add(1, 4, "disk full", "disk", faults.fill_disk)
    add(1, 2, "state lost", "disk", faults.lose_state)
    add(1, 2, "state damaged", "disk", faults.damage_state)
    remote, skewed = faults.crew.remote, faults.crew.skewed
    for worker in remote, skewed:
        once = int(worker is skewed)
        add(1, 4, "worker killed", worker.name, partial(faults.restart_worker, worker, signal.SIGKILL))
        add(1 - once, 8, "worker stopped", worker.name, partial(faults.restart_worker, worker, signal.SIGTERM))
        add(once, 1, "worker frozen", worker.name, partial(faults.freeze_worker, worker))
    add(1, 1, "cut off from a broker", "remote", faults.cut_off_from_broker)
    add(1, 1, "cut off from the NameNode", "remote", faults.cut_off_from_namenode)
    add(1, 1, "folder denied", "remote", partial(faults.deny_folder, remote))
    add(1, 1, "clock forward", "skewed", partial(faults.skew_clock, chance.randint(2, 30)))
    add(1, 1, "clock back", "skewed", partial(faults.skew_clock, -chance.randint(2, 30)))
    add(1, 1, AUDIT, "hdfs kafka cassandra disk", faults.crew.audit)
    chance.shuffle(cards)
    return cards


def play(faults: Faults, seed: int, is_enough: Callable[[int], bool]) -> Counter[str]:
    """Plays one whole round, and then more until `is_enough` for the count of faults. All is healed at the end."""
    chance = random.Random(seed)
    first = deal(faults, chance)
    waiting, played = list(first), Counter[str]()
    playing: dict[Card, threading.Thread] = {}
    rested_at = dict.fromkeys(RESTS, 0.0)

    def run(card: Card, delay: float) -> None:
        # So that a blow does not always come at the same point between two rolls.
        pause(delay)
        say(f"{card.kind} ({card.needs[0]})")
        began = time.monotonic()
        card.play()
        say(f"    over after {time.monotonic() - began:.0f} s: {card.kind}")
        if faults.is_long and card.kind != AUDIT:
            rested_at[card.needs[0]] = time.monotonic() + RESTS[card.needs[0]]

    while True:
        playing = {card: thread for card, thread in playing.items() if thread.is_alive()}
        if is_enough(played.total() - played[AUDIT]):
            waiting = [card for card in waiting if card in first]
            if not waiting and not playing:
                pause(0)
                return played
        elif sum(card.needs == ["remote"] or card.needs == ["skewed"] for card in waiting) < 4:
            waiting += deal(faults, chance)
        taken = {need for card in playing for need in card.needs}
        taken |= {need for need, at in rested_at.items() if at > time.monotonic()}
        for card in list(waiting):
            if taken.isdisjoint(card.needs):
                waiting.remove(card)
                played[card.kind] += 1
                playing[card] = background(card.kind, partial(run, card, chance.uniform(0, faults.seconds(1, 3))))
                taken.update(card.needs)
            elif card.needs[0] not in taken:
                # Its turn has come, so it keeps the rest of what it needs from later cards.
                taken.update(card.needs)
            else:
                taken.add(card.needs[0])
        pause(0.1)
