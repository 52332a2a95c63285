"""The job with its page open, and without."""

import json
import statistics
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from measure import Cost, Figure
from to_files import INGEST, JOB, rainband

ADDRESS = "127.0.0.1:19180"
# The page asks every two seconds. This is more often, so that a short run meets several rounds.
PERIOD_SECONDS = 1


def ask_as_the_page_does(is_over: threading.Event, answers: list[int]) -> None:
    """A browser would take its own CPU from the worker and the servers, which share this machine."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    api = f"http://{ADDRESS}/api/topologies"
    while not is_over.wait(PERIOD_SECONDS):
        try:
            name = json.load(opener.open(api))["topologies"][0]["name"]
            answers += [opener.open(f"{api}/{name}{path}").status for path in ("", "/series")]
        except OSError:
            continue


def with_page() -> Cost:
    is_over, answers = threading.Event(), list[int]()
    asker = threading.Thread(target=ask_as_the_page_does, args=(is_over, answers))
    asker.start()
    try:
        cost = rainband([*INGEST, f"--set=worker.http={ADDRESS}"], JOB, JOB.expected())
    finally:
        is_over.set()
        asker.join()
    if not answers:
        sys.exit("the worker has never answered the page")
    return cost


def page(rounds: int) -> list[Figure]:
    """The two run at once. In turns, a shared machine's swings are several times the difference to be found."""
    JOB.ensure()
    ratios = []
    with ThreadPoolExecutor() as pool:
        for _ in range(rounds):
            runs = [pool.submit(with_page), pool.submit(rainband, INGEST, JOB, JOB.expected())]
            watched, plain = (run.result() for run in runs)
            print(f"open: {watched}; off: {plain}", file=sys.stderr)
            ratios.append(watched.cpu / plain.cpu)
    what, detail = (
        "The job with its page open: CPU / that without",
        f"rounds from {min(ratios):.3f} to {max(ratios):.3f}",
    )
    return [Figure(what, statistics.median(ratios), most=1.03, detail=detail)]
