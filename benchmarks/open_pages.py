"""How much longer the first of two saved watches takes to open in Chromium. startup.py prints such a pair."""

import shutil
import statistics
import sys
from pathlib import Path

from common import report
from playwright.sync_api import sync_playwright


def seconds_to_open(browser, path: str) -> float:
    """This is the CPU time of the page's main thread, so other load stays out of it."""
    with browser.new_context() as context:
        session = context.new_cdp_session(page := context.new_page())
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(Path(path).absolute().as_uri())
        page.wait_for_selector(".cgi-overview > table")
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    rounds = [[seconds_to_open(chromium, path) for path in sys.argv[1:3]] for _ in range(5)]
large, small = map(statistics.median, zip(*rounds, strict=True))
report("opening the first page / the second", large / small, at_most=2)
