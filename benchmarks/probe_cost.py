"""The daemon's probe of four checks on 32 real sshd nodes, against clush with ControlPersist."""

import statistics
import time
from collections import Counter

from benchmarks.measure import command_times, exact_cpu, process_cpu, say
from benchmarks.peers import DEFAULT_TIMERS, INTERVAL, metered_lab
from lab.site import FOUR_CHECKS, Site

NODES = 32
WINDOW = 30
PERSIST = "-oControlMaster=auto -oControlPersist=600 -oControlPath=/tmp/ssh-%%r@%%h"
NODE_PARTS = {
    "The readers": ("clusterops",),
    "The collector": ("python3",),
    "sshd": ("sshd",),
    "dockerd, its own idling included": ("dockerd",),
}


def cpu_by_part(lab):
    used, host = Counter(), lab.controller
    for node in lab.nodes:
        for process in node.processes():
            # A helper has another name while it runs a reader.
            name = "clusterops" if process.comm.startswith("clops-") else process.comm
            for part in (part for part, names in NODE_PARTS.items() if name in names):
                used[part] += exact_cpu(node, process.pid)
    [daemon] = host.processes("clusterops")
    used["The daemon"] = process_cpu(host, daemon.pid, children=False)
    used["scontrol and squeue"] = process_cpu(host, daemon.pid) - used["The daemon"]
    for process in host.processes("slurmctld", "munged"):
        used["slurmctld and munged"] += process_cpu(host, process.pid)
    return used


def run():
    with metered_lab(NODES) as bench:
        lab, clush = bench.lab, f"clush {bench.everywhere} -o '{PERSIST}'"
        scripts = {
            "clush, the plain one-liner": f"{clush} -l runner {bench.bare}",
            "clush, asking dockerd and looking at enroot too": f"{clush} -l runner {bench.same}",
            **({"NHC through clush": f"{clush} {bench.nhc}"} if bench.nhc else {}),
        }
        peers = bench.sweeps(scripts, runs=5)
        site = Site(lab, checks=FOUR_CHECKS, **DEFAULT_TIMERS).start()
        site.cli("check")  # The first test containers are over after this.
        time.sleep(INTERVAL / 2)
        probes = site.metric("clusterops_probes_total")
        began, before = time.monotonic(), cpu_by_part(lab)
        share = bench.rate(WINDOW)
        parts, took = cpu_by_part(lab) - before, time.monotonic() - began
        probes = site.metric("clusterops_probes_total") - probes
        lab.start_job("n1")
        time.sleep(INTERVAL)
        busy = bench.rate(WINDOW) * INTERVAL / NODES
        lab.controller.run("scancel", "--user=runner")
        check = statistics.median(command_times(lab.controller, "clusterops check", runs=3))

    assert probes > 0.8 * NODES * took / INTERVAL, "the probes were late"
    cpu = share * INTERVAL / NODES
    say("A probe, with its share of reading Slurm", f"{cpu * 1000:.2f} ms CPU")
    for part, used in parts.most_common():
        say(f"  {part}", f"{used / took * INTERVAL / NODES * 1000:.2f} ms")
    say("The same while a job runs, when squeue runs every second", f"{busy * 1000:.2f} ms CPU")
    for name, peer in peers.items():
        ratio, target = peer.cpu / cpu, 25 if "NHC" in name else 15
        say(f"A probe against {name}", f"1/{ratio:.1f}", f"1/{target}", ratio >= target)
    say("check with the daemon, which starts a test container on each node", f"{check:.2f} s")
