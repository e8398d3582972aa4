"""Thousands of nodes with every check and a full queue, over SSH to a replaying server."""

import os
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.gate import gate_times
from benchmarks.measure import command_times, memory_mb, process_cpu, say, spread
from benchmarks.node_cost import EVERY_CHECK
from benchmarks.reaction import time_to_drain
from clusterops.checks.registry import CHECKS
from lab import Lab, gpus, kernel_log, network, pyxis, rdma, slurm_conf, systemd, wait_for
from lab.lab import FIRST_NODE_ADDRESS
from lab.site import PORT, Site

INTERVAL = 5
WINDOW = 60  # The GPUs and the rails are read once in this time.
LATE = 1.0  # A probe counts as late if it comes this long after its time.
REPLAY = Path(__file__).with_name("replay_sshd.py")
GET = f"busybox wget -qO- http://127.0.0.1:{PORT}"
ALL_CHECKS = {
    **EVERY_CHECK,
    "gpu_speed": {},
    "bmc": {},
    "commands": {"site": {"run": "/bin/true"}},
}
IPMITOOL = """#!/bin/sh
[ $3 = sdr ] || exit 0
for n in $(seq 10 99); do echo "Temp $n | ${n}h | ok | 55.1 | 40 degrees C"; done
"""
ARRAY_SIZE = 5000
LONG_QUEUE = {
    "MaxJobCount": 300_000,
    "MaxArraySize": ARRAY_SIZE + 1,
    "StateSaveLocation": "/mnt/state",
    "SchedulerType": "sched/builtin",
    "SchedulerParameters": None,
    "MessageTimeout": 60,
    "SlurmctldDebug": "info",
}
MANY_NODES = {"SlurmdTimeout": 0, "SelectType": "select/linear", "SelectTypeParameters": None}


class Tick(NamedTuple):
    """One line that the replaying server has printed."""

    at: float
    nodes: float
    requests: float
    longest_wait: float


def address(number, unreachable):
    """Every tenth may be in a range whose packets the server's host drops."""
    return f"198.19.{number // 250 + 128 * (unreachable and number % 10 == 0)}.{number % 250 + 1}"


def make_room_for_state(lab):
    lab.controller.sh("mkdir /mnt/state; mount -t tmpfs -o size=3g,uid=slurm state /mnt/state")


def prepare(lab):
    make_room_for_state(lab)
    for equipment in (pyxis, rdma, kernel_log):
        equipment.install(lab)
    server = lab["farm"]
    gpus.install(server, "H100")
    server.write("/usr/local/bin/ipmitool", IPMITOOL, 0o755)
    server.sh("touch /dev/ipmi0; mkdir -p /run/pyxis; ip route add local 198.19.0.0/17 dev lo")
    lab.controller.run("ip", "route", "add", "198.19.0.0/16", "via", server.address)
    # It answers slurmctld at every address. Without it, Slurm marks each node as not responding.
    server.start_service("slurmd", port=slurm_conf.SLURMD_PORT)


@contextmanager
def farm(size, checks=None, unreachable=True, expose=()):
    """Yields a site with `size` nodes, which by default have eight GPUs and every check."""
    names, addresses = f"gpu[0001-{size:04}]", [address(n + 1, unreachable) for n in range(size)]
    # All are on one line, because slurmctld takes longer to start a job with each line.
    nodes = f"{names} NodeAddr={','.join(addresses)} CPUs=1 State=IDLE"
    conf = LONG_QUEUE | MANY_NODES
    conf |= {
        "NodeName": [nodes, f"farm NodeAddr={network.address(FIRST_NODE_ADDRESS)} CPUs=1"],
        "PartitionName": f"main Nodes={names} Default=YES MaxTime=INFINITE State=UP",
    }
    options = {"slurmd": False, "docker": True, "slurm_conf": conf, "expose": expose}
    with Lab(["farm"], prepare=prepare, **options) as lab:
        server, host = lab["farm"], lab.controller
        systemd.Systemd(server)
        server.stop_sshd()
        server.sh(f"ssh-keygen -yf {lab.key} > /tmp/key")
        key = server.path("/etc/ssh/ssh_host_ed25519_key.pub").read_text().strip()
        host.write("/root/.ssh/known_hosts", "".join(f"{at} {key}\n" for at in addresses))
        replay = server.spawn(sys.executable, REPLAY, "/tmp/key")
        wait_for(lambda: server.listens_on(22))
        settings = {"checks": checks} if checks else {"checks": ALL_CHECKS, "hardware": "H100"}
        timers = {"interval": f"{INTERVAL}s", "policy": {"grace": "60s"}}
        site = Site(lab, groups=[{"names": names}], **timers, **settings)
        site.replay = replay
        yield site


def ticks(site):
    lines = site.replay.output().splitlines()
    assert site.replay.poll() is None and "Traceback" not in "".join(lines), lines[-30:]
    return [Tick(*map(float, line.split())) for line in lines]


def start(site, size):
    """Starts the daemon, and returns how long it took to reach `size` nodes."""
    began = time.monotonic()
    site.start(probed=False)
    wait_for(lambda: ticks(site), what="the replaying server's first report")
    wait_for(lambda: time.sleep(0.5) or ticks(site)[-1].nodes == size, 600, "a probe of each node")
    return time.monotonic() - began


def add_pending_jobs(lab, count):
    """Slurm keeps an array as one record, until an update gives each task a record of its own."""
    for done in range(0, count, ARRAY_SIZE):
        tasks = min(ARRAY_SIZE, count - done)
        array = lab.submit("true", options=[f"--array=0-{tasks}", "--begin=now+1week"])
        lab.scontrol("update", f"JobId={array}_[1-{tasks}]", "Nice=1", timeout=300)
        lab.cancel(f"{array}_0")


def add_running_jobs(lab, count):
    """An allocation needs no slurmd. A short slurm.conf spares salloc from parsing every node."""
    short = "grep -v -e ^NodeName= -e ^PartitionName= /etc/slurm/slurm.conf >/tmp/short.conf"
    salloc = "SLURM_CONF=/tmp/short.conf xargs -P4 -I. salloc --quiet --no-shell"
    lab.controller.sh(f"{short}; seq {count} | {salloc}", user="runner", timeout=600)
    running = lab.controller.run("squeue", "--noheader", "--states=RUNNING", "--format=%A").stdout
    assert len(running.split()) == count


def report_steady_state(site, size):
    host, pid = site.host, site.daemon.pid
    first, cpu = ticks(site)[-1], process_cpu(host, pid)
    time.sleep(WINDOW)
    cpu, window = process_cpu(host, pid) - cpu, [t for t in ticks(site) if t.at > first.at]
    elapsed, probes = window[-1].at - first.at, window[-1].requests - first.requests
    share, memory = cpu / elapsed, memory_mb(host, pid, "Rss")
    figure = f"{share:.0%} of a core, {1000 * cpu / probes:.2f} ms a probe"
    say("The daemon and its Slurm calls", figure, "50%", share <= 0.5)
    say("Its memory", f"{memory:.0f} MB", "700 MB", memory <= 700)
    longest = max(tick.longest_wait for tick in window)
    figure = f"{longest:.1f} s, at {probes / elapsed:.0f} probes a second"
    target = f"no probe late, {INTERVAL + LATE:g} s"
    say("The longest wait of a node for its next probe", figure, target, longest <= INTERVAL + LATE)


def report_commands(site, size):
    for name, script in {
        "status": "clusterops status",
        "A scrape": f"{GET}/metrics",
        "The status page": f"{GET}/",
    }.items():
        times = command_times(site.host, script, 3)
        say(name, spread(times), "1 s", statistics.median(times) < 1)
    times = gate_times(site.host, f"gpu[0001-{size:04}]", 0, 3)
    say("The gate, for a job on every node", spread(times))
    (took,) = command_times(site.host, "clusterops drain 'gpu[0001-1000]'", 1)
    assert len(site.drained()) == 1000
    say("Draining 1,000 nodes", f"{took:.2f} s", "3 s", took < 3)
    resume = ("update", "NodeName=gpu0001", "State=RESUME")
    losses = [
        time_to_drain(site.lab, "gpu0001", lambda: site.lab.scontrol(*resume), 2) for _ in range(4)
    ]
    say("Lost hold to restored", spread(losses), "3 s", max(losses) < 3)
    checks = [check for node in site.nodes().values() for check in node["checks"].values()]
    passing = sum(check["status"] == "ok" for check in checks)
    everything = size * len(CHECKS)
    say("Checks that pass", f"{passing:,} of {everything:,}", "all", passing == everything)


def run():
    for size in map(int, os.environ.get("NODES", "3000 10000").split()):
        print(f" {size:,} nodes, {size:,} running and {5 * size:,} pending jobs", flush=True)
        with farm(size, unreachable=False) as site:
            add_running_jobs(site.lab, size)
            add_pending_jobs(site.lab, 5 * size)
            say("Every node probed", f"{start(site, size):.0f} s after the start")
            time.sleep(2 * INTERVAL)
            report_steady_state(site, size)
            report_commands(site, size)
