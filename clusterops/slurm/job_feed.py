"""Reads Slurm's jobs in the background, so that a slow squeue delays nothing else.

With a short queue, every read of the nodes is followed by a list of all jobs, unless the cluster is
idle. With a long queue, that list is read seldom, and sooner when a decision waits for it. In
between, single jobs are read by id: those of a node whose record has changed, and those that a
check has met on a node.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice

from msgspec.structs import replace

from clusterops.slurm.client import Slurm
from clusterops.slurm.job_budget import QUICK_LIST_TIME, JobBudget
from clusterops.slurm.model import UNLISTED_JOB, Job, JobList, SlurmView
from clusterops.slurm.runner import SlurmError

_DEFAULT_MIN_JOB_AGE = 300.0
_MAX_CONCURRENT_LOOKUPS = 4
# Up to this many jobs are read by id and then merged at once, because each merge rebuilds the
# indexes of the whole job list.
_MAX_LOOKUP_BATCH = 16
# Slurm counts LastBusyTime in whole seconds, so two jobs that end in one second look like one.
_LAST_BUSY_STEP = 1.0


class JobFeed:
    """Joins each read of the nodes with what is known about the jobs."""

    def __init__(
        self,
        slurm: Slurm,
        on_news: Callable[[SlurmView], None],
        catching: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`on_news` is called with the latest view of Slurm whenever new jobs have been read.

        `catching` reports and swallows an unexpected error in a background task, where no caller
        would see it.
        """
        self._catching = catching
        self._slurm, self._on_news, self._budget = slurm, on_news, JobBudget()
        self._view: SlurmView | None = None
        self._listing: asyncio.Task[None] | None = None
        self._looking_up: asyncio.Task[None] | None = None
        self._lookup_slots = asyncio.Semaphore(_MAX_CONCURRENT_LOOKUPS)
        self._list_needed = False
        self._nodes_changed_at = math.inf  # This is when a read last found any node changed.
        self._to_look_up: dict[int, None] = {}
        # Since the last list of all jobs, these ids were looked up and gave no job with nodes. They
        # are not looked up again before the next list.
        self._not_found: set[int] = set()
        # These jobs were read by id, each with the time of the request.
        self._looked_up: dict[int, tuple[Job | None, float]] = {}

    async def join(self, nodes: SlurmView) -> SlurmView:
        """Takes a new read of the nodes, and starts the reads of jobs that are due.

        It waits a moment for the list of jobs, but only if the queue is short and recent lists were
        quick.
        """
        self._list_needed |= self._view is not None and self._view.standby and not nodes.standby
        if self._view is None or self._view.nodes != nodes.nodes:
            self._nodes_changed_at = time.monotonic()
        view = self._view = nodes.after(self._view)
        # A MinJobAge of zero means that Slurm never forgets a job.
        min_job_age = view.config.seconds("MinJobAge") or _DEFAULT_MIN_JOB_AGE
        needed = self._list_needed or view.job_list is None
        if not _is_running(self._listing) and self._budget.is_list_due(
            time.monotonic(),
            needed=needed,
            is_idle=self._stays_idle(view),
            standby=view.standby,
            min_job_age=min_job_age,
        ):
            self._listing = asyncio.create_task(self._list(view))
            if self._budget.is_list_cheap:
                await asyncio.wait([self._listing], timeout=QUICK_LIST_TIME)
        view = self._view
        changed = (name for name, at in view.changed_at.items() if at == view.began)
        self._queue(job.id for name in changed for job in view.last_seen_on(name))
        self._queue(_about_to_run(view))
        return view

    def _stays_idle(self, view: SlurmView) -> bool:
        """Returns whether the list has no unfinished job, and no node has had a job since.

        Only an idle node's record can show that. Beside a running job, a second job may come and
        go without changing the record.
        """
        jobs = view.job_list
        if not jobs or jobs.unfinished or jobs.read_at < self._nodes_changed_at + _LAST_BUSY_STEP:
            return False
        return all(node.last_busy and not node.in_use for node in view.nodes.values())

    def note_outage(self) -> None:
        """Call this when the nodes cannot be read, so that jobs are listed once Slurm is back."""
        if self._listing is not None:
            self._listing.cancel()
        self._list_needed = True
        self._budget.note_outage()

    def want(self, jobs: Collection[int]) -> None:
        """Queues a lookup of jobs that are missing from the last list of all jobs.

        If `jobs` has UNLISTED_JOB, or an id that was not found before, a whole new list is
        requested too. With a short queue, such a list takes the place of every lookup.
        """
        if UNLISTED_JOB in jobs or not self._not_found.isdisjoint(jobs):
            self._list_needed = True
        self._list_needed |= bool(jobs) and self._budget.is_list_cheap
        self._queue(job for job in jobs if job != UNLISTED_JOB and job not in self._not_found)

    async def look_up(self, jobs: Iterable[int | str]) -> list[Job]:
        """Reads these jobs now, whatever the budget, and adds them to the list. Raises SlurmError.

        A job that Slurm does not return stays in the list as it was, because the processes of a job
        that is missing would count as leftovers. One that Slurm returns without nodes is removed.
        """
        asked_at = time.monotonic()
        answers = await asyncio.gather(*(self._read_job(str(job)) for job in jobs))
        found = {number: job for answer in answers for number, job in answer.items()}
        self._looked_up |= {number: (job, asked_at) for number, job in found.items()}
        view = self._view
        if found and view and view.job_list and view.job_list.read_at <= asked_at:
            self._publish(replace(view, job_list=view.job_list.with_jobs(found)))
        return [job for job in found.values() if job]

    async def wait_for_list(self, timeout: float) -> None:
        """Waits for the list of all jobs, if one is being read."""
        if self._listing is not None:
            await asyncio.wait([self._listing], timeout=timeout)

    async def close(self) -> None:
        tasks = [task for task in (self._listing, self._looking_up) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _list(self, before: SlurmView) -> None:
        """Reads the list of all jobs. `before` is the read of the nodes that has just ended.

        The order matters. A drained node accepts no new job, so if a node was seen drained, a later
        list has every job that is on it. In the other order, a job could start between the two
        reads and then be killed by a DOWN.
        """
        asked_at, records = time.monotonic(), None
        problem: str | None = "internal error"
        with self._catching():
            try:
                jobs, records = await self._slurm.read_jobs()
                problem = None
            except SlurmError as error:
                problem = str(error)
        self._budget.note_list(time.monotonic(), time.monotonic() - asked_at, records)
        assert self._view is not None
        view = replace(self._view, jobs_problem=problem)
        if problem is None:
            self._list_needed, self._not_found = False, set()
            self._looked_up = {n: each for n, each in self._looked_up.items() if each[1] > asked_at}
            newer = {number: job for number, (job, _) in self._looked_up.items()}
            view = view.with_list(JobList.of(before.began, before.nodes, jobs).with_jobs(newer))
            stale = (job.id for name in view.changed_at for job in view.last_seen_on(name))
            self._to_look_up = dict.fromkeys(stale)
        self._publish(view)

    def _queue(self, jobs: Iterable[int]) -> None:
        view = self._view
        if self._budget.is_list_cheap or not (view and view.job_list) or view.standby:
            return  # The next list of all jobs will show these jobs.
        self._to_look_up |= dict.fromkeys(jobs)
        if self._to_look_up and not _is_running(self._looking_up):
            self._looking_up = asyncio.create_task(self._work_through_queue())

    async def _work_through_queue(self) -> None:
        """Looks up the queued jobs until the budget is spent. The rest stay in the queue."""
        while True:
            allowed = min(self._budget.lookups_allowed(time.monotonic()), _MAX_LOOKUP_BATCH)
            # The jobs that were queued last come first, so that a backlog does not make every
            # answer late.
            if not (batch := list(islice(reversed(self._to_look_up), allowed))):
                return
            for job in batch:
                del self._to_look_up[job]
            found = []
            with self._catching(), suppress(SlurmError):
                found = await self.look_up(batch)
            if missing := set(batch) - {job.id for job in found}:
                self._not_found |= missing
                self._list_needed = True

    async def _read_job(self, job: str) -> Mapping[int, Job | None]:
        async with self._lookup_slots:
            records = 0
            try:
                jobs, records = await self._slurm.read_job(job)
            finally:
                self._budget.note_lookup(time.monotonic(), records)
        return {int(job): None} if records and not jobs and job.isdecimal() else jobs

    def _publish(self, view: SlurmView) -> None:
        self._view = view
        with self._catching():
            self._on_news(view)


def _about_to_run(view: SlurmView) -> Iterator[int]:
    """Yields the jobs that were last seen CONFIGURING, and whose nodes are now powered up.

    No node's record changes when such a job starts to run, so the job itself must be read again.
    """
    for job in view.job_list.by_id.values() if view.job_list else ():
        if job.state == "CONFIGURING":
            nodes = filter(None, map(view.nodes.get, job.nodes))
            if not any(node.changing_power for node in nodes):
                yield job.id


def _is_running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
