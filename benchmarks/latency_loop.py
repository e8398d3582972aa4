"""python latency_loop.py cpu|gpu START SECONDS WINDOWS: times each step of a loop.

START is on the monotonic clock. It prints one set of figures for each window, as JSON.
"""

import json
import sys
import time
from array import array
from itertools import pairwise
from pathlib import Path


def waited():
    """Returns the seconds for which this process was ready to run, and had no core."""
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


def cpu_step():
    return lambda: sum(range(3000))


def gpu_step():
    """A step is like that of a model which writes one token: small kernels, and then a wait."""
    import torch

    weights = torch.eye(2048, dtype=torch.bfloat16, device="cuda")
    first = torch.ones(1, 2048, dtype=torch.bfloat16, device="cuda")

    def step():
        values = first
        for _ in range(8):
            values = values @ weights
        values[0, 0].item()

    step()
    return step


def run_until(step, end):
    before, times = waited(), array("d", [time.monotonic()])
    while times[-1] < end:
        step()
        times.append(time.monotonic())
    return times, waited() - before


def figures(times, waited_for):
    steps = sorted(after - before for before, after in pairwise(times))
    median, tail = (steps[int(len(steps) * share)] for share in (0.5, 0.999))
    return {
        "steps": len(steps),
        "median": median,
        "tail": tail,
        "worst": steps[-1],
        "waited": waited_for,
    }


def main(device, start, seconds, windows):
    step = {"cpu": cpu_step, "gpu": gpu_step}[device]()
    assert time.monotonic() < start, "the loop was not ready for its first window"
    run_until(step, start)
    found = [run_until(step, start + (number + 1) * seconds) for number in range(int(windows))]
    print(json.dumps([figures(*each) for each in found]))


if __name__ == "__main__":
    main(sys.argv[1], *map(float, sys.argv[2:]))
