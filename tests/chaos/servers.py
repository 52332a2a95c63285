"""Starts the servers of `scripts/stack --cluster`, and queries them with clients that are independent of rainband."""

import fcntl
import json
import os
import pwd
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any

from cassandra.cluster import Cluster  # type: ignore[import-untyped]
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from . import group
from .support import REPOSITORY, Failure, http, log_progress, wait_for

BROKERS = "127.0.0.1:19091,127.0.0.1:19092,127.0.0.1:19093"
CLIENT: dict[str, Any] = {"bootstrap.servers": BROKERS, "log_level": 0, "reconnect.backoff.max.ms": 1000}
WEB_PORTS = {"namenode1": 19871, "namenode2": 19872}
HTTP_ERRORS = (OSError, HTTPException)

Partition = group.Partition


def stack(*arguments: str) -> str:
    command = [str(REPOSITORY / "scripts/stack"), "--cluster", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"`stack --cluster {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


@contextmanager
def running() -> Iterator[None]:
    """Starts the servers empty. Their logs and data stay until the next run."""
    with open(__file__) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure("another run is using the servers of `stack --cluster`") from None
        try:
            log_progress("starting the servers")
            stack("reset")
            stack("up")
            yield
        finally:
            stack("down")


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    """Suspends a process with SIGSTOP for the duration of the block."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def cassandra() -> Iterator[Any]:
    with Cluster(["127.0.0.1"], port=19042, protocol_version=4, connect_timeout=30) as cluster:
        session = cluster.connect()
        session.default_timeout = 60
        yield session


class Hdfs:
    """A WebHDFS client that acts as the superuser. `active` names the active NameNode."""

    def __init__(self) -> None:
        self.active = "namenode1"

    @property
    def standby(self) -> str:
        return next(name for name in WEB_PORTS if name != self.active)

    def call(self, method: str, path: str, operation: str) -> bytes:
        url = f"http://127.0.0.1:{WEB_PORTS[self.active]}/webhdfs/v1{path}"
        return http(f"{url}?op={operation}&user.name={pwd.getpwuid(os.getuid()).pw_name}", method)

    def read(self, path: str) -> bytes:
        return self.call("GET", path, "OPEN")

    def files(self, folder: str) -> dict[str, int]:
        """Returns the length of each file in the folder and below it."""
        found: dict[str, int] = {}
        for entry in json.loads(self.call("GET", folder, "LISTSTATUS"))["FileStatuses"]["FileStatus"]:
            path = f"{folder}/{entry['pathSuffix']}"
            found |= self.files(path) if entry["type"] == "DIRECTORY" else {path: entry["length"]}
        return found

    def is_ready(self, namenode: str) -> bool:
        query = "qry=Hadoop:service=NameNode,name=FSNamesystemState"
        try:
            beans = json.loads(http(f"http://127.0.0.1:{WEB_PORTS[namenode]}/jmx?{query}"))["beans"]
        except HTTP_ERRORS:
            return False
        return any(bean["FSState"] == "Operational" and bean["NumLiveDataNodes"] for bean in beans)


class Kafka:
    """Creates topics, and queries leaders and consumer groups."""

    def __init__(self) -> None:
        self.admin = AdminClient(CLIENT)
        self.group_client = group.GroupClient(BROKERS)

    def create(self, topic: str, partitions: int) -> None:
        wait_for("three brokers", lambda: len(self.admin.list_topics(timeout=30).brokers) == 3)
        self.admin.create_topics([NewTopic(topic, partitions, 3)])[topic].result()

    def partitions(self) -> dict[Partition, Any]:
        try:
            topics = self.admin.list_topics(timeout=5).topics
        except KafkaException:
            return {}
        return {(name, n): each for name, topic in topics.items() for n, each in topic.partitions.items()}

    def leader(self, partition: Partition) -> int | None:
        found = self.partitions().get(partition)
        return found.leader if found and found.leader > 0 else None

    def is_in_sync(self) -> bool:
        return {len(partition.isrs) for partition in self.partitions().values()} == {3}

    def describe(self, name: str) -> group.GroupDescription | None:
        return self.group_client.ask(group.describe, name)

    def members(self, name: str) -> dict[str, tuple[str, set[Partition]]]:
        found = self.describe(name)
        return found.members if found else {}

    def committed(self, name: str) -> dict[Partition, int]:
        return self.group_client.ask(group.committed, name) or {}
