"""Queries a consumer group from a separate process, for `servers.Kafka`.

librdkafka's admin client may abort when the group's coordinator dies, and may keep asking a former coordinator.
"""

import functools
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import TypeVar

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient

Partition = tuple[str, int]
T = TypeVar("T")


@dataclass
class GroupDescription:
    """A consumer group's coordinator and members."""

    coordinator: int
    # The member id and the partitions of each client id. Empty during a rebalance.
    members: dict[str, tuple[str, set[Partition]]]


@functools.cache
def admin(brokers: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": brokers, "log_level": 0})


def describe(brokers: str, group: str) -> GroupDescription | None:
    try:
        found = admin(brokers).describe_consumer_groups([group], request_timeout=5)[group].result()
    except KafkaException:
        admin.cache_clear()
        return None
    members = {
        member.client_id: (member.member_id, {(p.topic, p.partition) for p in member.assignment.topic_partitions})
        for member in (found.members if found.state == ConsumerGroupState.STABLE else [])
    }
    return GroupDescription(found.coordinator.id, members)


def committed(brokers: str, group: str) -> dict[Partition, int] | None:
    try:
        asked = admin(brokers).list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=5)
        return {(p.topic, p.partition): p.offset for p in asked[group].result().topic_partitions}
    except KafkaException:
        admin.cache_clear()
        return None


class GroupClient:
    """Runs requests in a child process, and replaces that process if it aborts."""

    def __init__(self, brokers: str) -> None:
        self.brokers = brokers
        self.lock = threading.Lock()
        self.process: ProcessPoolExecutor | None = None

    def ask(self, request: Callable[[str, str], T | None], group: str) -> T | None:
        with self.lock:
            self.process = self.process or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                return self.process.submit(request, self.brokers, group).result()
            except BrokenProcessPool:
                self.process = None
                return None
