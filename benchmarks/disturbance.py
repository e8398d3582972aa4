"""How much watching a node with every check on slows a latency-bound loop on the CPU."""

import json
import os
import signal
import statistics
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from benchmarks.loop_figures import say_loss, say_steps
from benchmarks.measure import exact_cpu, say
from benchmarks.node_cost import asked, ours, watched_node
from benchmarks.peers import INTERVAL

ROUNDS = 6
# Each round has one window of each, a probe's interval long. The daemon is stopped for UNWATCHED.
UNWATCHED, OTHER_CORE, SAME_CORE = CASES = (
    "Not watched",
    "Watched from another core",
    "Watched from the loop's core",
)
# The slower readers tend to run in the same window of every round, so the cases change places.
SCHEDULE = [*CASES, UNWATCHED, SAME_CORE, OTHER_CORE] * (ROUNDS // 2)


@contextmanager
def on_core(core):
    """Keeps this process, and all that it starts, on one core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def move_to(core, node):
    """Moves the collector, its sshd and the daemons that it asks to this core."""
    pids = " ".join(map(str, ours(node) + asked(node)))
    node.sh(f"for p in {pids}; do taskset -apc {core} $p; done")


def clocks(node):
    return Counter({pid: exact_cpu(node, pid) for pid in ours(node) + asked(node)})


def measure(quiet_core, loop_core):
    """Returns the loop's figures for each window."""
    with on_core(quiet_core), watched_node() as (site, node):
        node.write("/tmp/loop.py", Path(__file__).with_name("latency_loop.py").read_text())
        start = time.monotonic() + INTERVAL / 2
        argv = ("python3", "/tmp/loop.py", "cpu", start, INTERVAL, len(SCHEDULE))
        loop = node.spawn("taskset", "-c", loop_core, *argv)
        probes = site.metric("clusterops_probes_total")
        site.daemon.signal(signal.SIGSTOP)
        used = []
        for number, case in enumerate(SCHEDULE):
            time.sleep(max(0.0, start + number * INTERVAL - time.monotonic()))
            used.append(clocks(node))
            if case == UNWATCHED:
                site.daemon.signal(signal.SIGSTOP)
            move_to(loop_core if case == SAME_CORE else quiet_core, node)
            if case != UNWATCHED and SCHEDULE[number - 1] == UNWATCHED:
                # The daemon probes as soon as it continues, so each probe falls inside a window.
                time.sleep(INTERVAL / 2)
                site.daemon.signal(signal.SIGCONT)
        time.sleep(max(0.0, start + len(SCHEDULE) * INTERVAL - time.monotonic()))
        used.append(clocks(node))
        assert loop.wait(60) == 0, loop.output()
        probes = site.metric("clusterops_probes_total") - probes
        assert probes >= 2 * ROUNDS, "a watched window had no probe"
        windows = zip(json.loads(loop.output()), pairwise(used), strict=True)
        return [{**figures, "used": (b - a).total()} for figures, (a, b) in windows]


def run():
    cores = sorted(os.sched_getaffinity(0))
    assert len(cores) > 1, "this needs two cores"
    windows = measure(cores[0], cores[-1])
    by_case = {case: [] for case in CASES}
    for case, window in zip(SCHEDULE, windows, strict=True):
        by_case[case].append(window)
    for case, found in by_case.items():
        say_steps(case, found)
    unwatched = by_case.pop(UNWATCHED)
    steps = [window["steps"] for window in unwatched]
    say(
        "Noise between windows that are not watched",
        f"{statistics.stdev(steps) / statistics.mean(steps):.3%}",
    )
    for case, found in by_case.items():
        pairs = list(zip(unwatched, found, strict=True))
        say_loss(f"{case}, throughput lost", [1 - b["steps"] / a["steps"] for a, b in pairs])
        # The kernel counts this exactly, so it shows a loss that is smaller than the noise.
        waits = [(b["waited"] - a["waited"]) / INTERVAL for a, b in pairs]
        say_loss(f"{case}, more time waiting for the core", waits)
    # Unlike the figures above, this one does not depend on what else the machine runs.
    pairs = zip(unwatched, by_case[SAME_CORE], strict=True)
    taken = [(b["used"] - a["used"]) / INTERVAL for a, b in pairs]
    say_loss("CPU time that watching took from the loop's core", taken)
