"""A real slurmctld with 50,000 and 250,000 pending jobs, and the gate on 5,000 nodes."""

import os
import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks.full_queue import DEFAULTS
from benchmarks.gate import GATE, gate_times
from benchmarks.measure import memory_mb, process_cpu, say, spread
from benchmarks.reaction import time_to_drain
from benchmarks.scale import LONG_QUEUE, add_pending_jobs, farm, make_room_for_state, start
from clusterops.slurm.job_tracker import JobTracker
from clusterops.slurm.model import JobList
from clusterops.slurm.parse import JobLine
from lab import Lab, wait_for
from lab.site import DISK, PORTS, Site

# Lists come about once a minute, so a share is measured from the end of one list to the end of
# another, at least this much later. A window with other bounds could gain or lose a whole list.
WINDOW = int(os.environ.get("WINDOW", "75"))
SLURM_CONF = LONG_QUEUE | {"PrologSlurmctld": GATE}
# The daemon finds this squeue first. It hangs for as long as /tmp/hang exists, and counts lists.
SQUEUE = """#!/bin/sh
while [ -e /tmp/hang ]; do sleep 0.2; done
/usr/bin/squeue "$@" || exit
case "$*" in *--jobs=*) ;; *) echo >>/tmp/lists ;; esac
"""
RPC = re.compile(r"(REQUEST_\w+) +\( *\d+\) count:(\d+) +ave_time:\d+ +total_time:(\d+)")


def requests(lab):
    """Returns the count and the microseconds of each kind of request, except sdiag's own."""
    found = RPC.findall(lab.controller.run("sdiag", timeout=100).stdout)
    return {kind: (int(n), int(time)) for kind, n, time in found if kind != "REQUEST_STATS_INFO"}


def cpu_of_a_list(host):
    """Unlike sdiag's times, this does not grow when the machine is busy with other work."""
    pid, costs = min(process.pid for process in host.processes("slurmctld")), []
    for _ in range(3):
        before = process_cpu(host, pid)
        host.sh("squeue --all --states=all --format=%A >/dev/null", timeout=100)
        costs.append(process_cpu(host, pid) - before)
    return min(costs)


def lists_read(host):
    return len(host.path("/tmp/lists").read_text())


def start_daemon(site):
    site.host.write("/tmp/lists", "")
    site.start(env={"PATH": f"/opt/slow:{sys.prefix}/bin:/usr/bin:/bin"})


def wait_for_lists(host, count):
    wait_for(lambda: lists_read(host) >= count, 300)


def report_share(site, label, target, meanwhile=None):
    """Call this when a list has just ended. `meanwhile` is called every 10 s."""
    before, began = requests(site.lab), time.monotonic()
    due, seen = began, lists_read(site.host)
    while time.monotonic() < began + WINDOW or lists_read(site.host) == seen:
        assert time.monotonic() < began + WINDOW + 300, "the daemon has stopped listing the jobs"
        if time.monotonic() < began + WINDOW:
            seen = lists_read(site.host)
        if meanwhile and time.monotonic() >= due:
            meanwhile()
            due += 10
        time.sleep(0.1)
    after, elapsed = requests(site.lab), time.monotonic() - began
    used = {
        kind: [now - then for now, then in zip(totals, before.get(kind, (0, 0)), strict=True)]
        for kind, totals in after.items()
    }
    share = sum(microseconds for _, microseconds in used.values()) / 1e6 / elapsed
    lists, list_time = used["REQUEST_JOB_INFO"]
    each = list_time / max(lists, 1) / 1000
    figure = f"{share:.2%} of {elapsed:.0f} s: {lists} lists of {each:.0f} ms"
    figure += f", {used['REQUEST_NODE_INFO'][0]} reads of the nodes"
    say(f"slurmctld's time on our calls, {label}", figure, f"{target:.1%}", share <= target)
    cpu = cpu_of_a_list(site.host)
    say("Its CPU for those lists", f"{lists * cpu / elapsed:.2%}, at {cpu * 1000:.0f} ms each")


def lose_hold(lab, name):
    resume = ("update", f"NodeName={name}", "State=RESUME")
    return time_to_drain(lab, name, lambda: lab.scontrol(*resume), 2)


def report_gate(label, times):
    figure = f"best {min(times) * 1000:.0f} ms, {spread(times, 'ms')}"
    say(f"The gate, {label}", figure, "100 ms", statistics.median(times) < 0.1)


def gate_time_on_a_full_disk(site, node):
    node.fill_disk()
    (took,) = gate_times(site.host, node.name, 1, runs=1)
    site.wait_for_drained("n1", node.name)
    node.free_disk()
    site.cli("resume", node.name)
    time.sleep(1.5)  # The same failure is confirmed at most once a second.
    return took


def report_leftover(site, node):
    """The server has no job id, and the budget for lists has just been spent."""
    lab, lists = site.lab, lists_read(site.host)
    server = "env -u SLURM_JOB_ID setsid -f python3 -m http.server 8888 >/dev/null 2>&1; sleep 2"
    srun = ("srun", f"--nodelist={node.name}", "--chdir=/tmp", "/bin/sh", "-c", server)

    def run_job():
        lab.controller.run(*srun, user="runner", env={"PATH": "/usr/bin:/bin"})

    took = time_to_drain(lab, node.name, run_job, 0)
    figure = f"{took:.1f} s, with {lists_read(site.host) - lists} lists meanwhile"
    say("End of a job to DRAIN for the port that it left", figure, "7 s", took <= 7)


def measure_queue():
    with Lab(4, slurm_conf=SLURM_CONF, prepare=make_room_for_state) as lab:
        host, site = lab.controller, Site(lab, checks=DISK | PORTS, **DEFAULTS)
        host.write("/opt/slow/squeue", SQUEUE, 0o755)
        add_pending_jobs(lab, 50_000)
        start_daemon(site)
        wait_for_lists(host, 1)
        report_share(site, "50,000 pending jobs", 0.005)
        site.stop()

        add_pending_jobs(lab, 200_000)
        start_daemon(site)
        wait_for_lists(host, 1)
        began = time.monotonic()
        site.cli("drain", "n1")
        say("drain, at 250,000 pending jobs", f"{time.monotonic() - began:.2f} s")
        wait_for_lists(host, 2)
        # Each loss of the hold calls for a new DOWN, so the daemon reads all the lists that it may.
        losses = []
        label = "250,000 and a hold that keeps being lost"
        report_share(site, label, 0.02, lambda: losses.append(lose_hold(lab, "n1")))
        say("Lost hold to restored", spread(losses), "2 s", max(losses) <= 2)
        report_gate("allowing a job on 3 nodes", gate_times(host, "n[2-4]", 0, 30))
        report_gate("refusing a held node", gate_times(host, "n1", 1, 30))
        times = [gate_time_on_a_full_disk(site, lab["n2"]) for _ in range(5)]
        report_gate("refusing a disk that has just filled", times)
        report_leftover(site, lab["n3"])
        say("The daemon's memory", f"{memory_mb(host, site.daemon.pid, 'Rss'):.0f} MB")
        site.stop()

        host.write("/tmp/hang", "")
        start_daemon(site)
        wait_for(lambda: host.processes("squeue"))
        losses = [lose_hold(lab, "n1") for _ in range(8)]
        say("Lost hold to restored while squeue hangs", spread(losses), "2 s", max(losses) <= 2)
        report_gate("refusing a held node meanwhile", gate_times(host, "n1", 1, 30))


def measure_nodes(size=5000):
    with farm(size, checks=DISK) as site:
        start(site, size - size // 10)
        site.cli("drain", "gpu0001")
        times = gate_times(site.host, "gpu[0002-0009]", 0, 100)
        report_gate(f"allowing a job on 8 of {size:,} nodes", times)
        report_gate("refusing a held node there", gate_times(site.host, "gpu0001", 1, 100))


def own_memory_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def measure_memory(jobs=100_000, at_once=20):
    """Each job has its own list of 256 or more nodes, and Slurm lists a few jobs at a time."""
    tracker, sizes = JobTracker(), []
    for first in range(0, jobs, at_once):
        spans = ((n, n % 4000, n % 4000 + 256 + n // 4000) for n in range(first, first + at_once))
        lines = [JobLine(n, "RUNNING", 1, None, "u", f"gpu[{a:04}-{b:04}]") for n, a, b in spans]
        JobList.of(first, {}, tracker.track(lines, first, 2.0, first))
        sizes.append(own_memory_mb())
    growth = max(sizes) - sizes[10]
    say(f"Memory gained in tracking {jobs:,} wide jobs", f"{growth:.1f} MB", "5 MB", growth < 5)


def run():
    parts = {"memory": measure_memory, "queue": measure_queue, "nodes": measure_nodes}
    for name in os.environ.get("PARTS", " ".join(parts)).split():
        parts[name]()
