"""Counts the instructions that a record costs, under Valgrind, and fails if they have left their known number.

Unlike a time, the count hardly moves on a busy machine. It covers neither the servers' clients nor the kernel.
"""

import json
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import clicks

KNOWN = Path(__file__).with_suffix(".json")
# For each build profile: the records of the smaller run, and the allowed deviation from the known count.
PROFILES = {"release": (50_000, 0.05), "debug": (4000, 0.10)}

# Builds a command line from the folder of the built programs, a working folder and a number of records.
Command = Callable[[Path, Path, int], list[str]]


def job(*program: str) -> Command:
    def command(built: Path, folder: Path, records: int) -> list[str]:
        (folder / "in.jsonl").write_text("".join(f"{value}\n" for _, value in clicks.clicks(records)))
        return [f"{built}/{program[0]}", *program[1:], f"--input={folder}/in.jsonl", f"--out={folder}/out"]

    return command


def engine(built: Path, folder: Path, records: int) -> list[str]:
    settings = ["--config=benches/engine.toml", f"--set=engine.records={records}"]
    return [f"{built}/examples/engine", "local", *settings, f"--out={folder}/out"]


PATHS: dict[str, Command] = {
    "ingest": job("topology", "local", "benches/ingest.toml"),
    "typed": job("examples/typed_job", "local", "--config=benches/ingest.toml"),
    "engine": engine,
}


def count(command: Command, profile: str, records: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={folder}/counts"]
        program = [*command(Path("target", profile), folder, records), "--json"]
        ran = subprocess.run([*valgrind, *program], capture_output=True, text=True, check=False)
        if ran.returncode or json.loads(ran.stdout)["read"] != records:
            sys.exit(f"{program[0]} did not read {records} records:\n{ran.stdout}{ran.stderr}")
        return int((folder / "counts").read_text().rsplit("summary:", 1)[1])


def main(profile: str) -> None:
    records, slack = PROFILES[profile]
    are_known = True
    known = json.loads(KNOWN.read_text()).get(f"{platform.machine()} {profile}", {})
    for path, command in PATHS.items():
        # The difference leaves out starting and stopping.
        each = (count(command, profile, 3 * records) - count(command, profile, records)) // (2 * records)
        print(f"{path}: {each} instructions per record; known: {known.get(path, 'none for this processor')}")
        are_known &= not known or abs(known.get(path, 0) / each - 1) <= slack
    if not are_known:
        sys.exit(f"A count is off by over {slack:.0%}. If it is lower, or has to be higher, put it into {KNOWN.name}")


if __name__ == "__main__":
    main(sys.argv[1])
