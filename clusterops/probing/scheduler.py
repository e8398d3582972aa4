"""Runs a prober for each node, and asks for extra probes when Slurm shows that a node changed."""

import asyncio
import gc
import logging
import math
import resource
import time
from collections.abc import Callable, Collection, Coroutine, Hashable, Mapping
from typing import Any, Protocol, TypeVar

from clusterops.checks.base import Context, Jobs, Verdict
from clusterops.checks.rdma_rails import PoolRails
from clusterops.checks.registry import LoggedCrashes, is_reread_after_jobs
from clusterops.inventory.settings import NodeSettings
from clusterops.policy.holds import Record
from clusterops.policy.model import Health
from clusterops.probing.link import Link
from clusterops.probing.login_queue import LoginQueue
from clusterops.probing.pacer import Pacer
from clusterops.probing.prober import UNTIL_DONE, Prober
from clusterops.probing.transports.base import Target, Unreachable
from clusterops.probing.transports.selector import Transports
from clusterops.slurm.model import UNLISTED_JOB, JobList, SlurmConfig, SlurmNode, SlurmView

log = logging.getLogger(__name__)
T = TypeVar("T")

# A login that takes longer continues, but frees its slot, so that dead nodes do not delay others.
_LOGIN_SLOT_TIMEOUT = 0.5
_SPARE_DESCRIPTORS = 128
# A job's receipt counts from the last GPU reading before the job. If that reading is older than
# this when an idle node gets a job, the GPUs are read again. Under a full queue it never is.
_MAX_GPU_READING_AGE = 5.0
_SLOW_WARNING_TIMEOUT = 15.0
# This many of a job's nodes are probed ahead of every queue. Thousands would stall the daemon.
_MAX_PROBES_AT_ONCE = 16

# The arguments are the node's name, its health before and after a probe, and whether it rebooted.
OnProbe = Callable[[str, Health | None, Health, bool], None]


class StoredRecords(Protocol):
    """What the probers need to know from the hold files."""

    def get(self, node: str) -> Record: ...

    def watched_since(self, node: str) -> float: ...


class ProbeScheduler:
    """Owns the probers, and tells each when Slurm shows that its node needs a new probe."""

    def __init__(self, transports: Transports, records: StoredRecords, on_probe: OnProbe) -> None:
        self._transports, self._records, self._on_probe = transports, records, on_probe
        self._nodes: Mapping[str, NodeSettings] = {}
        # These nodes have no prober and no health. Each may wake up as another machine.
        self._asleep: set[str] = set()
        self.probers: dict[str, Prober] = {}
        self.health: dict[str, Health] = {}
        # These checks failed when they last reached a verdict. Unlike `health`, they outlast sleep.
        self.last_failures: dict[str, Mapping[str, Verdict]] = {}
        self.probes_completed = 0
        self.logged_crashes: LoggedCrashes = set()
        self.pacer = Pacer()
        self.answered_at: dict[str, float] = {}
        self._loops: dict[str, asyncio.Task[None]] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._logins = LoginQueue()
        self._over_file_limit: set[str] = set()
        self._view: SlurmView | None = None
        self._config: SlurmConfig | None = None
        self._job_list: JobList | None = None
        self._slurm_nodes: dict[str, SlurmNode] = {}
        self._job_ids: dict[str, set[int]] = {}
        self._rails = PoolRails()

    def configure(self, nodes: Mapping[str, NodeSettings]) -> None:
        """Applies new settings. A node whose settings are unchanged keeps its link and verdicts."""
        self._nodes, before, self.probers = nodes, self.probers, {}
        nodes = {name: settings for name, settings in nodes.items() if name not in self._asleep}
        for name, settings in nodes.items():
            old = before.get(name)
            if old is None:
                self.probers[name] = Prober(name, settings, self)
            elif old.settings == settings:
                self.probers[name] = before.pop(name)
            else:
                self.probers[name] = old.with_settings(settings)
        for name, prober in before.items():
            prober.close()
            self.health.pop(name, None)
            self.answered_at.pop(name, None)
            self._rails.remove(name)
            if name not in nodes:
                self._slurm_nodes.pop(name, None)
                self._job_ids.pop(name, None)
            if self._loops is not None:
                self._loops.pop(name).cancel()
        # Collect garbage less often on a large cluster. Each connection has hundreds of objects,
        # and at Python's default threshold the collection takes 40% of the daemon's CPU time.
        # The older generations are not put off as well, or old garbage would pile up.
        gc.set_threshold(max(gc.get_threshold()[0], 30 * len(nodes)), 1, 1)
        share = _allow_descriptors(descriptors_needed(nodes.values()))
        self._over_file_limit = set(list(nodes)[int(share * len(nodes)) :])
        if self._loops is not None:
            self.start()

    def start(self) -> None:
        """Starts probing every node at its interval."""
        self._loops = self._loops or {}
        for name, prober in self.probers.items():
            if name not in self._loops:
                self._loops[name] = self.spawn(_keep_running(prober))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for prober in self.probers.values():
            prober.close()
        await self._transports.close()
        await asyncio.gather(*self._tasks, asyncio.sleep(0), return_exceptions=True)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def probe(
        self,
        names: Collection[str],
        checks: Collection[str] = (),
        done: Callable[[], None] | None = None,
    ) -> None:
        """Probes the nodes now, and waits for new facts for `checks` (by default, all checks).

        A slow check that only warns decides nothing, so it gets little time unless it is named.
        """
        queue = object()  # A command for one node must not wait behind one for every node.

        async def probe_one(prober: Prober) -> None:
            slow = [] if checks else _slow_warning_checks(prober.settings)
            wanted = [check for check in checks or prober.settings.checks if check not in slow]
            await self.pacer.wait_in(queue)
            await prober.probe(wanted, UNTIL_DONE)
            if slow:
                await self.pacer.wait_in(queue)
                await prober.probe(slow, _SLOW_WARNING_TIMEOUT)
            if done:
                done()

        with self._logins.preferring(names):
            await asyncio.gather(*(probe_one(self.probers[n]) for n in names if n in self.probers))

    async def probe_at_once(self, names: Collection[str], timeout: float) -> None:
        """Probes as many of the nodes as the time allows. A probe that has started goes on."""
        queue, deadline = object(), time.monotonic() + timeout

        async def probe_one(place: int, prober: Prober) -> None:
            if place >= _MAX_PROBES_AT_ONCE:
                await self.pacer.wait_in(queue)
            if time.monotonic() < deadline:
                await prober.probe()

        probers = (self.probers[name] for name in names if name in self.probers)
        if probes := [self.spawn(probe_one(*each)) for each in enumerate(probers)]:
            with self._logins.preferring(names):
                await asyncio.wait(probes, timeout=timeout)

    def observe(self, view: SlurmView | None, nodes: Mapping[str, SlurmNode]) -> None:
        """Takes a new read of Slurm, and probes each node that came back or finished a job."""
        first, self._view = self._config is None, view
        if view is None:
            return
        self._config = view.config
        earlier, self._job_list = self._job_list, None if view.jobs_problem else view.job_list
        asleep = {name for name, node in nodes.items() if node.asleep}
        if asleep != self._asleep:
            for name in asleep - self._asleep:
                if self._records.get(name).automatic:  # The hold has the fault, and ends with it.
                    self.last_failures.pop(name, None)
            self._asleep = asleep
            self.configure(self._nodes)
        for name, prober in self.probers.items():
            node, before = nodes.get(name), self._slurm_nodes.get(name)
            if node is None:
                continue
            self._slurm_nodes[name] = node
            if node is not before and not first and _came_back(before, node):
                prober.request_probe(refresh=True)
            if self._job_list is not earlier and _can_judge_anew(prober, earlier, self._job_list):
                prober.request_probe()
            jobs, had = view.last_seen_on(node.name), self._job_ids.pop(name, None)
            if jobs:
                self._job_ids[name] = {job.id for job in jobs}
            ended = had and not had <= self._job_ids.get(name, set())
            got_job = node.in_use and not (before and before.in_use)
            # Slurm changes `last_busy` only when the node's last running job ends.
            turned_over = before is not None and before.last_busy != node.last_busy
            emptied = before is not None and before.in_use and not node.in_use
            if (ended or turned_over or emptied) and not prober.failures:
                stays_shared = len(had or ()) > 1 and len(view.jobs_on(node) or ()) > 1
                prober.job_ended(others_run=node.in_use and (stays_shared or not turned_over))
            elif got_job and self._loops is not None and _has_old_gpu_reading(prober):
                self.spawn(self._read_gpus(prober))

    async def _read_gpus(self, prober: Prober) -> None:
        await self.pacer.wait_in("new jobs")  # One job may start on thousands of nodes.
        await prober.probe(["gpu"])

    def require_prober(self, name: str) -> Prober:
        """Raises Unreachable, with the cause, if the node has no prober."""
        if name not in self._nodes:
            raise Unreachable("it is not in the inventory")
        if name in self._asleep:
            raise Unreachable("it is asleep")
        return self.probers[name]

    def context(self, name: str, settings: NodeSettings) -> Context:
        node = self._slurm_nodes.get(name)
        return Context(
            now=time.monotonic(),
            grace=settings.policy.grace,
            hardware=settings.profile,
            checks=settings.checks,
            jobs=_jobs_of(node, self._view) if self._view else None,
            slurm_node=node,
            slurm_read_at=self._view.began if self._view else None,
            slurm_config=self._config,
            watched_since=self._records.watched_since(name),
            pool_rails=self._rails.usual(_rail_pool(settings)),
        )

    def record(self, name: str) -> Record:
        return self._records.get(name)

    async def start_link(self, link: Link, name: str, settings: NodeSettings) -> None:
        if name in self._over_file_limit:
            link.close()
            raise Unreachable("too few open files are allowed", "Raise LimitNOFILE, or ulimit -n.")
        async with self._logins.slot(name):
            target = Target.of(name, settings, self._slurm_nodes.get(name))
            starting = asyncio.create_task(link.start(self._transports, target))
            # If we are cancelled after the login has failed, nobody else collects its error.
            starting.add_done_callback(lambda task: task.cancelled() or task.exception())
            try:
                await asyncio.wait([starting], timeout=_LOGIN_SLOT_TIMEOUT)
            except asyncio.CancelledError:
                starting.cancel()
                raise
        await starting

    def probed(self, name: str, health: Health, *, answered: bool, rebooted: bool) -> None:
        before, self.health[name] = self.health.get(name), health
        self.probes_completed += answered
        if health.failing or name in self.last_failures:
            self._note_failures(name, health)
        rdma = health.verdicts.get("rdma")
        if rdma and rdma.rails is not None and (settings := self.probers[name].settings).hardware:
            self._rails.update(name, _rail_pool(settings), rdma.rails)
        if answered:
            self.answered_at[name] = time.time()
        self._on_probe(name, before, health, rebooted)

    def _note_failures(self, name: str, health: Health) -> None:
        """A failure outlasts `unknown`, because a node may go silent before it is shown asleep."""
        before = self.last_failures.pop(name, {})
        failures = {check: verdict for check, verdict in before.items() if check in health.unknown}
        failures |= {check: health.verdicts[check] for check in health.failing}
        if failures:
            self.last_failures[name] = failures


async def _keep_running(prober: Prober) -> None:
    while True:
        try:
            await prober.run()
        except Exception:
            # A bug that one node triggers must not end the monitoring of that node or of any other.
            log.exception("%s: probing failed, and starts again shortly", prober.name)
            await asyncio.sleep(30)


def _jobs_of(last_seen: SlurmNode | None, view: SlurmView) -> Jobs | None:
    jobs, name = view.job_list, last_seen.name if last_seen else ""
    node = view.nodes.get(name)
    if jobs is None or view.jobs_problem or (node and view.hides_jobs_on(node)):
        return None
    unlisted_until = view.changed_at.get(name, -math.inf)
    if node and node.in_use and not view.is_listed(node):
        unlisted_until = math.inf
    here, finished = view.last_seen_on(name) if node else (), jobs.finished.get(name, ())
    vacant_at = view.vacant_at(node) if node else -math.inf
    return Jobs(jobs.read_at, here, jobs.by_id, finished, jobs.by_user, unlisted_until, vacant_at)


def _can_judge_anew(prober: Prober, before: JobList | None, jobs: JobList | None) -> bool:
    """Returns whether the jobs have arrived that one of the node's verdicts was waiting for."""
    if jobs is None or prober.health is None or prober.failures:
        return False
    if before is None:
        return True
    awaited = prober.health.awaited_jobs()
    is_newer = UNLISTED_JOB in awaited and jobs.read_at > before.read_at
    return is_newer or any(job in jobs.by_id for job in awaited)


def _has_old_gpu_reading(prober: Prober) -> bool:
    health = prober.health
    if health is None or prober.failures or "gpu" not in health.verdicts:
        return False
    has_gpus = bool(health.verdicts["gpu"].gpu_readings)
    return has_gpus and time.monotonic() > health.read_at("gpu") + _MAX_GPU_READING_AGE


def _slow_warning_checks(settings: NodeSettings) -> list[str]:
    return [
        name
        for name, check in settings.checks.items()
        if check.on_fail == "warn" and not is_reread_after_jobs(check)
    ]


def _rail_pool(settings: NodeSettings) -> Hashable:
    """A node should have as many rails as those with equal hardware and `rdma` settings."""
    return settings.pool, settings.checks.get("rdma")


def _came_back(before: SlurmNode | None, node: SlurmNode) -> bool:
    """Returns whether the node has registered anew, responds again, or has returned to service."""
    if before is None or before.slurmd_started != node.slurmd_started:
        return True
    if "NOT_RESPONDING" in before.state and "NOT_RESPONDING" not in node.state:
        return True
    return before.out_of_service and not node.out_of_service


def descriptors_needed(nodes: Collection[NodeSettings]) -> int:
    """Returns the open files needed: one for each SSH node, and four for each child process."""
    return _SPARE_DESCRIPTORS + sum(1 if node.transport == "ssh" else 4 for node in nodes)


def _allow_descriptors(needed: int) -> float:
    """Raises the limit on open files, and returns the share of nodes that fit within it.

    Some descriptors are always kept free, because Slurm's commands and the hold files need them.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, hard), hard))
    if needed > hard:
        log.warning("%d open files are needed and %d allowed. Raise LimitNOFILE", needed, hard)
        return max(0, hard - _SPARE_DESCRIPTORS) / max(1, needed - _SPARE_DESCRIPTORS)
    return 1.0
