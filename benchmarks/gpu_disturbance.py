"""python -m benchmarks.gpu_disturbance: how much a reading slows a loop on an NVIDIA GPU.

It needs PyTorch and an idle GPU, but no lab. A reading comes once a minute, which is too seldom to
show in a loop's throughput. So every second window has one, and the loss is spread over a minute.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.loop_figures import say_loss, say_steps
from benchmarks.measure import say
from clusterops.checks.gpu.vendor_queries import GpuTimingSettings
from clusterops.collector import nvidia

PAIRS = 60
START_UP = 20  # The loop has this many seconds to import PyTorch.
NVLINKS = 18
# The order changes from pair to pair, so that a slow drift of the loop's speed cancels out.
HAS_READING = [False, True, True, False] * (PAIRS // 2)


def read_gpus():
    """Returns how long one reading took, and the CPU time of its programs."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    assert nvidia.report("/none", NVLINKS)["survey"]["gpus"], "nvidia-smi listed no GPU"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.monotonic() - began, used


def run():
    seconds = max(1.0, 2 * read_gpus()[0])
    start, readings = time.monotonic() + START_UP, []
    argv = [Path(__file__).with_name("latency_loop.py"), "gpu", start, seconds, len(HAS_READING)]
    with subprocess.Popen([sys.executable, *map(str, argv)], stdout=subprocess.PIPE) as loop:
        for number, has_reading in enumerate(HAS_READING):
            time.sleep(max(0.0, start + (number + 0.1) * seconds - time.monotonic()))
            if has_reading:
                readings.append(read_gpus())
        windows = list(zip(HAS_READING, json.load(loop.stdout), strict=True))
    quiet, read = ([each for has, each in windows if has == wanted] for wanted in (False, True))
    say_steps("With no reading", quiet)
    say_steps(f"With a reading in each {seconds:.1f} s", read)
    took, used = (statistics.median(column) * 1000 for column in zip(*readings, strict=True))
    say("A reading", f"{took:.0f} ms, and {used:.0f} ms of CPU")
    lost = [(1 - b["steps"] / a["steps"]) * seconds for a, b in zip(quiet, read, strict=True)]
    say("Time that a reading takes from the loop", f"{statistics.mean(lost) * 1000:.2f} ms")
    every = GpuTimingSettings().every
    say_loss(f"Throughput lost to a reading every {every:.0f} s", [each / every for each in lost])


if __name__ == "__main__":
    run()
