"""What the gate costs a job, and how many jobs reach a held node with and without it."""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.measure import command_times, say, spread
from lab import Lab, pyxis, wait_for
from lab.site import FOUR_CHECKS, Site

GATE = Path(sys.prefix, "bin/clusterops-gate")
ROUNDS = 20
JOB = "echo >> /tmp/ran; sleep 1"
WATCHDOG = "while true; do scontrol update NodeName=n1 State=DOWN Reason=bad; sleep 10; done"
STARTS = {
    "srun": "srun true",
    "salloc": "salloc true",
    "sbatch": "rm -f /shared/ran; sbatch -o /dev/null --wrap 'touch /shared/ran';"
    " until [ -e /shared/ran ]; do sleep 0.01; done",
}


def gate_times(host, nodes, status, runs):
    """A wrong answer ends the benchmark."""
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": nodes}
    return command_times(host, GATE, runs, user="slurm", env=job, statuses=(status,))


def start_times(prolog):
    conf = {"PrologSlurmctld": prolog}
    with Lab(4, docker=True, prepare=pyxis.install, slurm_conf=conf) as lab:
        site = Site(lab, checks=FOUR_CHECKS, interval="5s").start()
        command_times(site.host, STARTS["sbatch"], 1)  # Slurm's scheduler starts late
        times = {name: command_times(site.host, script, 5) for name, script in STARTS.items()}
        said = ", ".join(f"{name} {statistics.median(t):.2f} s" for name, t in times.items())
        say(
            f"Starting a job with PrologSlurmctld={Path(prolog).name if prolog else '(none)'}", said
        )
        if prolog == GATE:
            probes = site.metric("clusterops_probes_total")
            own = gate_times(site.host, "n[1-4]", 0, 30)
            assert site.metric("clusterops_probes_total") >= probes + 4 * len(own)
            say(
                "The gate, probing 4 nodes",
                spread(own, "ms"),
                "100 ms",
                statistics.median(own) < 0.1,
            )


def jobs_on_a_held_node(keeper):
    """A full queue, and a node that is deleted and registers again."""
    conf = {"PrologSlurmctld": GATE if keeper == "clusterops with the gate" else None}
    with Lab(2, dynamic=True, slurm_conf=conf) as lab:
        node = lab["n1"]
        if keeper.startswith("clusterops"):
            Site(lab, interval="5s").start().cli("drain", "n1")
        else:
            lab.controller.spawn("sh", "-c", WATCHDOG)
            wait_for(lambda: "DOWN" in lab.state("n1"))
        lab.submit(JOB, options=["--array=1-1000"])
        wait_for(lab["n2"].path("/tmp/ran").exists)
        log = lab.controller.path("/var/log/slurmctld.log")

        def times_taken_out():
            return log.read_text().count("node n1 state set to D")

        def deleted():
            lab.scontrol("delete", "NodeName=n1", check=False)
            return not lab.state("n1")

        for number in range(ROUNDS):
            # A round ends when the keeper acts. The loop's DOWN may be lifted again at once, which
            # is not counted against it: the queue is closed until the node has been deleted.
            lab.scontrol("update", "PartitionName=main", "State=DOWN")
            wait_for(lambda: not lab.state("n1") & {"ALLOCATED", "COMPLETING"}, 120)
            node.stop_slurmd()
            wait_for(deleted)
            lab.scontrol("update", "PartitionName=main", "State=UP")
            time.sleep(number * 0.37 % 1)  # at any moment of the scheduler's cycle and of ours
            before = times_taken_out()
            node.start_slurmd()
            wait_for(lambda n=before: times_taken_out() > n)
        assert lab.controller.run("squeue", "-ht", "pending").stdout, "the queue ran dry"
        return node.sh("cat /tmp/ran", check=False).stdout.count("\n")


def run():
    for prolog in (None, "/bin/true", GATE):
        start_times(prolog)
    for keeper in ("a 10 s shell loop", "clusterops", "clusterops with the gate"):
        ran = jobs_on_a_held_node(keeper)
        target = ("0", ran == 0) if "gate" in keeper else ()
        say(f"Jobs that ran on the held node in {ROUNDS} rounds, {keeper}", ran, *target)
