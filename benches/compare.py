"""Measures rainband beside its peers, checks every output, and prints the table of docs/performance.md."""

import argparse
import sys

import engine_only
import from_protobuf
import large_state
import many_topics
import skew
import to_cassandra
import to_files
import to_parquet
import web_ui

PARTS = {
    "job": to_files.job,
    "parquet": to_parquet.job,
    "protobuf": from_protobuf.job,
    "cassandra": to_cassandra.rows,
    "engine": engine_only.engine,
    "latency": to_cassandra.latency,
    "idle": engine_only.idle,
    "scale": to_files.scale,
    "topics": many_topics.many_topics,
    "skew": skew.skew,
    "across": to_files.across,
    "release": to_files.against_release,
    "keys": large_state.many_keys,
    "totals": large_state.totals,
    "stores": large_state.stores,
    "page": web_ui.page,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| What | Target | Reached | From |\n|---|---|---|---|", flush=True)
    are_met = True
    for part in arguments.only:
        for figure in PARTS[part](arguments.rounds):
            print(figure, flush=True)
            are_met &= figure.is_met
    sys.exit(not are_met)


if __name__ == "__main__":
    main()
