"""Benchmarks the standard job with and without its web UI being polled, for compare.py."""

import json
import sys
import threading
import urllib.request
from functools import partial

from measure import Cost, Figure, cpu_ratios, figure_of_ratios
from to_files import INGEST, JOB, rainband

ADDRESS = "127.0.0.1:19180"
# The page polls every two seconds. This period is shorter, so that a short run sees several polls.
PERIOD_SECONDS = 1


def poll_like_the_page(is_over: threading.Event, answers: list[int]) -> None:
    """Sends the page's requests. A real browser would take CPU from the worker and the servers on this machine."""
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
