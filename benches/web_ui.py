"""The job with its page open, and without."""

import json
import sys
import threading
import urllib.request
from functools import partial

from measure import Cost, Figure, cpu_ratios, figure_of_ratios
from to_files import INGEST, JOB, rainband

ADDRESS = "127.0.0.1:19180"
# The page asks every two seconds. This is more often, so that a short run meets several rounds.
PERIOD_SECONDS = 1


def poll_like_the_page(is_over: threading.Event, answers: list[int]) -> None:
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
    is_over = threading.Event()
    answers = list[int]()
    poller = threading.Thread(target=poll_like_the_page, args=(is_over, answers))
    poller.start()
    try:
        cost = rainband([*INGEST, f"--set=worker.http={ADDRESS}"], JOB, JOB.expected())
    finally:
        is_over.set()
        poller.join()
    if not answers:
        sys.exit("the worker has never answered the page")
    return cost


def page(rounds: int) -> list[Figure]:
    JOB.ensure()
    ratios = cpu_ratios(rounds, with_page, partial(rainband, INGEST, JOB, JOB.expected()))
    return [figure_of_ratios("The job with its page open: CPU / that without", ratios, most=1.03)]
