"""A slurmctld that can be slow, crash, freeze and fail over.

It follows what real Slurm was measured to do. The scenarios check the same points on the lab.
"""

import asyncio
import time
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from clusterops.slurm.client import JOB_LIST_TIMEOUT, JobAnswer
from clusterops.slurm.model import AttemptedDrain, Job, SlurmConfig, SlurmNode, SlurmView
from clusterops.slurm.runner import SlurmError, SlurmTimeout

SAVE_EVERY = 5.0
CLIENT_RETRIES_FOR = 9.0
CONFIG = SlurmConfig({"SlurmUser": "slurm(64030)", "RebootProgram": "/sbin/reboot"})


@dataclass
class Node:
    flags: frozenset[str] = frozenset()
    reason: str = ""
    reason_at: int | None = None
    job: int | None = None
    last_busy: str = "Unknown"
    slurmd_started: str = ""
    boots: bool = True  # If this is false, an attempt to power the node up times out.


class FakeSlurm:
    def __init__(self, names, loop):
        self._loop, self._ids = loop, count(100)
        self.nodes = {name: Node() for name in names}
        self.jobs, self.killed, self.writes, self.attempts = {}, [], [], {}
        # If this is set, every free node gets a job that runs for this many seconds.
        self.queue = None
        self.in_control, self.config = "primary", CONFIG
        self.pending = 0  # This many more jobs are in each list, and make it costly.
        self.job_error, self.lists, self.lookups = None, 0, 0
        self.up, self.frozen, self.log_error, self.refusal = True, False, None, None
        self.node_read_time = self.job_read_time = self.lookup_time = self.write_time = 0.01
        self.before_write = self.during_job_read = lambda *what: None
        self._saved = {}
        self._save()

    # What admins, users and faults do

    def set_state(self, name, state, reason=""):
        node = self.nodes[name]
        if state == "RESUME":
            node.flags, node.reason, node.reason_at = node.flags - {"DRAIN", "DOWN"}, "", None
        else:
            node.flags, node.reason, node.reason_at = node.flags | {state}, reason, int(time.time())
        if state == "DOWN" and node.job:
            self.killed.append(node.job)
            self.end_job(node.job, "NODE_FAIL")
        self._loop.call_later(0.03, self.schedule)

    def start_job(self, *names, seconds=None):
        job = next(self._ids)
        self.jobs[job] = Job(job, "RUNNING", "runner", names, time.monotonic())
        for name in names:
            assert self.is_free(name)
            self.nodes[name].job = job
        if seconds:
            self._loop.call_later(seconds, self.end_job, job)
        return job

    def end_job(self, job, state="COMPLETED"):
        if self.jobs[job].ended is None:
            self.jobs[job] = replace(self.jobs[job], state=state, ended=time.monotonic())
            for name in self.jobs[job].nodes:
                self.nodes[name].job, self.nodes[name].last_busy = None, str(int(time.time()))
            self._loop.call_later(0.03, self.schedule)

    def requeue_job(self, job):
        self.end_job(job)
        self.jobs[job] = replace(self.jobs[job], state="PENDING", nodes=(), ended=None)

    def power_up(self, name):
        node = self.nodes[name]
        node.flags, node.reason = node.flags - {"POWERED_DOWN"} | {"POWERING_UP"}, ""

        def finish():
            node.flags = node.flags - {"POWERING_UP"} | (set() if node.boots else {"POWERED_DOWN"})

        self._loop.call_later(20, finish)

    def suspend_job(self, job):
        self.jobs[job] = replace(self.jobs[job], state="SUSPENDED")
        for name in self.jobs[job].nodes:
            self.nodes[name].last_busy = str(int(time.time()))

    def fail_epilog(self, name):
        self.attempts[name] = AttemptedDrain(time.time(), "Epilog error")
        if "DRAIN" not in self.nodes[name].flags:
            self.set_state(name, "DRAIN", "Epilog error")

    def fill_queue(self, seconds):
        self.queue = seconds
        self.schedule()

    def schedule(self):
        for name in filter(self.is_free, self.nodes if self.queue and self.up else ()):
            self.start_job(name, seconds=self.queue)

    def crash(self, down_for, forget=False):
        """Simulates a slurmctld restart, with the node states that it last saved or with none."""
        self.up = False
        if forget:  # Real Slurm does this if slurm.conf gives the node State=IDLE.
            self._saved = dict.fromkeys(self.nodes, (frozenset(), "", None))
        self._loop.call_later(down_for, self._start)

    def _start(self):
        self.up = True
        for name, node in self.nodes.items():
            node.flags, node.reason, node.reason_at = self._saved[name]
        self.schedule()

    def _save(self):
        if self.up and not self.frozen:
            self._saved = {n: (e.flags, e.reason, e.reason_at) for n, e in self.nodes.items()}
        self._loop.call_later(SAVE_EVERY, self._save)

    def is_free(self, name):
        return not (self.nodes[name].job or self.nodes[name].flags & {"DRAIN", "DOWN"})

    def out(self):
        return {name for name, node in self.nodes.items() if node.flags & {"DRAIN", "DOWN"}}

    def show(self):
        def shown(name, node):
            job = self.jobs.get(node.job)
            runs = node.job and not (job and job.state == "SUSPENDED")
            base = "DOWN" if "DOWN" in node.flags else "ALLOCATED" if runs else "IDLE"
            state = (base, *sorted(node.flags - {"DOWN"}))
            return SlurmNode(
                name,
                state,
                node.reason,
                last_busy=node.last_busy,
                reason_at=node.reason_at,
                slurmd_started=node.slurmd_started,
            )

        return {name: shown(name, node) for name, node in self.nodes.items()}


def _with_nodes(jobs):
    return {number: job for number, job in jobs.items() if job.nodes}


class Client:
    """What the daemon on one controller sees of a `FakeSlurm`."""

    def __init__(self, slurm, host):
        self._slurm, self._host = slurm, host

    async def _connect(self):
        deadline = time.monotonic() + CLIENT_RETRIES_FOR
        while not self._slurm.up:
            if time.monotonic() > deadline:
                raise SlurmError("Unable to contact slurm controller")
            await asyncio.sleep(1)

    async def _list_nodes(self):
        await self._connect()
        if self._slurm.frozen:
            await asyncio.sleep(CLIENT_RETRIES_FOR)
            raise SlurmTimeout("Socket timed out on send/recv operation")
        await asyncio.sleep(self._slurm.node_read_time)
        return self._slurm.show()

    def _require_control(self):
        if self._slurm.in_control != self._host:
            raise SlurmError("Slurm backup controller in standby mode")

    async def read(self):
        slurm, began = self._slurm, time.monotonic()
        nodes = await self._list_nodes()
        return SlurmView(began, slurm.config, nodes, standby=slurm.in_control != self._host)

    async def read_jobs(self):
        slurm = self._slurm
        await self._connect()
        jobs = _with_nodes(slurm.jobs)
        slurm.lists += 1
        slurm.during_job_read()
        await self._wait_for_squeue(slurm.job_read_time)
        return JobAnswer(jobs, len(jobs) + slurm.pending)

    async def read_job(self, job):
        slurm = self._slurm
        await self._connect()
        slurm.lookups += 1
        found = {n: each for n, each in slurm.jobs.items() if job in (str(n), each.label)}
        await self._wait_for_squeue(slurm.lookup_time)
        return JobAnswer(_with_nodes(found), len(found))

    async def _wait_for_squeue(self, seconds):
        await asyncio.sleep(min(seconds, JOB_LIST_TIMEOUT))
        if seconds > JOB_LIST_TIMEOUT:
            raise SlurmTimeout("squeue did not answer")
        if self._slurm.job_error:
            raise SlurmError(self._slurm.job_error)

    async def read_nodes(self):
        self._require_control()
        return await self._list_nodes()

    async def update(self, names, state, reason, timeout=12.0):
        self._slurm.before_write(state, names)
        try:
            async with asyncio.timeout(timeout):
                await self._connect()
                self._require_control()
                # Once a request is sent, killing its client does not take it back.
                await asyncio.shield(self._serve(names, state, reason))
        except TimeoutError:
            raise SlurmTimeout("scontrol did not answer") from None

    async def _serve(self, names, state, reason):
        slurm = self._slurm
        await asyncio.sleep(slurm.write_time)
        while slurm.frozen:
            await asyncio.sleep(0.1)
        if slurm.refusal:
            raise SlurmError(slurm.refusal)
        slurm.writes.append((state, *names))
        for name in names:
            slurm.set_state(name, state, reason)

    async def run_command(self, argv):
        if self._slurm.refusal and argv[0] == "scontrol":
            raise SlurmError(self._slurm.refusal)
        if argv[-1] == "State=POWER_UP":
            for name in argv[2].removeprefix("NodeName=").split(","):
                self._slurm.power_up(name)

    async def attempted_drains(self, config, since):
        if self._slurm.log_error:
            raise SlurmError(self._slurm.log_error)
        return {name: each for name, each in self._slurm.attempts.items() if each.at >= since}
