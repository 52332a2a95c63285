"""Benchmarks Kafka Connect's envelope against the same bytes as plain JSON, from Kafka to local files."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from measure import TOPOLOGY, Cost, check, cpu_ratios, figure_of_ratios, fresh_name, measure, settings
from topics import Output, Topic, digest


def field(name: str, kind: str, **more: object) -> dict[str, object]:
    return {"type": kind, "optional": False, **more, "field": name}


CART = [field("items", "int32"), field("total", "double"), field("coupon", "string", optional=True)]
CLICK = [
    field("at", "int64"),
    field("user_id", "int32"),
    *(field(name, "string") for name in ("page", "id", "country", "agent")),
    field("cart", "struct", fields=CART),
    field("tags", "array", items={"type": "string", "optional": False}),
    field("paid", "boolean"),
]
SCHEMA = json.dumps({"type": "struct", "fields": CLICK, "optional": False, "name": "Click"}, separators=(",", ":"))


def wrapped(click: str) -> str:
    return f'{{"schema":{SCHEMA},"payload":{click}}}'


class ConnectTopic(Topic):
    """A topic of clicks as JsonConverter writes them, each with its schema."""

    @property
    def name(self) -> str:
        return f"bench-connect-{self.records}-{self.partitions}"

    def payloads(self) -> Iterator[tuple[str, str | bytes]]:
        return ((key, wrapped(value)) for key, value in self.messages())


def lines_of(file: Path) -> Iterator[bytes]:
    with file.open("rb") as lines:
        yield from lines


def run(program: str, topic: Topic, envelope: str, expected: Output) -> Cost:
    with fresh_name() as name, tempfile.TemporaryDirectory() as folder:
        own = settings(name, topic.name, f"parse.envelope={envelope}", f"files.url=file://{folder}")
        cost = measure([program, "run", "benches/connect.toml", "--until-end", *own])
        files = Path(folder).rglob("*.jsonl")
        data = (file for file in files if not any(part[0] in "_." for part in file.relative_to(folder).parts))
        check(f"envelope = {envelope}", digest(chain.from_iterable(map(lines_of, data))), expected)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench connect", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--program", default=TOPOLOGY)
    arguments = parser.parse_args()
    topic = ConnectTopic(arguments.records).ensure()
    # The payloads are written as the typed job writes them, since both parse a double and print it again.
    payloads = topic.expected("typed", dedup=False)
    envelopes = digest(f"{wrapped(value)}\n".encode() for _, value in topic.messages())
    ratios = cpu_ratios(
        arguments.rounds,
        lambda: run(arguments.program, topic, "connect", payloads),
        lambda: run(arguments.program, topic, "none", envelopes),
    )
    figure = figure_of_ratios("Connect's envelope: CPU / that of the same bytes as plain JSON", ratios, most=1.3)
    print(f"| What | Target | Reached | From |\n|---|---|---|---|\n{figure}")
    sys.exit(not figure.is_met)


if __name__ == "__main__":
    main()
