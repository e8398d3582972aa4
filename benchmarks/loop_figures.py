"""Prints what `latency_loop.py` measured."""

import statistics

from benchmarks.measure import say

TARGET = 0.001


def say_steps(case, windows):
    median, tail = (statistics.median(w[key] for w in windows) * 1e6 for key in ("median", "tail"))
    worst = max(window["worst"] for window in windows) * 1e6
    say(case, f"a step takes {median:.1f} µs, 99.9th percentile {tail:.1f}, worst {worst:.0f}")


def say_loss(measure, shares):
    """Gives a verdict only if it holds for two standard errors on either side of the mean."""
    mean, error = statistics.mean(shares), 2 * statistics.stdev(shares) / len(shares) ** 0.5
    figure = f"{mean:.3%} ± {error:.3%}"
    # Watching cannot speed the loop up, so a negative mean is noise too, and earns no credit.
    if abs(max(mean, 0.0) - TARGET) < error:
        say(measure, f"{figure}   [within the noise: {TARGET:.1%}]")
    else:
        say(measure, figure, f"{TARGET:.1%}", mean < TARGET)
