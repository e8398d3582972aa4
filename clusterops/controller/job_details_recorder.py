"""Records what `why` needs beyond statuses: the results of steps, start times and unready nodes."""

import math
import time

from clusterops.checks.status import Status
from clusterops.controller.clock import wall
from clusterops.controller.history_buffer import run_of
from clusterops.controller.recorder import Recorder, Rows
from clusterops.controller.snapshot import Snapshot
from clusterops.policy.model import Health
from clusterops.slurm.model import Job, JobList, SlurmView
from clusterops.store.holder_starts import HOLDER_STARTS, HolderStart
from clusterops.store.job_details import JOB_DETAILS, JobDetails
from clusterops.store.unready_checks import UNREADY_CHECKS, UnreadyCheck


class JobDetailsRecorder(Recorder):
    """Writes a row when a job appears, and whenever the worst result of its steps changes."""

    tables = (JOB_DETAILS, HOLDER_STARTS, UNREADY_CHECKS)

    def __init__(self) -> None:
        self._step_statuses: dict[tuple[int, float], int] = {}
        self._job_list: JobList | None = None
        self._view: SlurmView | None = None

    def on_probe(self, node: str, before: Health | None, after: Health) -> Rows:
        rows = []
        for check, verdict in after.verdicts.items():
            if verdict.holder_started is not None and verdict.status is not Status.OK:
                started = wall(verdict.holder_started)
                rows.append(HOLDER_STARTS.row(HolderStart(node, check, time.time(), started)))
            if verdict.not_ready and verdict.status is Status.UNKNOWN:
                rows.append(
                    UNREADY_CHECKS.row(UnreadyCheck(node, time.time(), check, verdict.summary))
                )
        return rows

    def on_slurm_read(self, snapshot: Snapshot) -> Rows:
        earlier, self._view = self._view, snapshot.slurm or self._view
        if (jobs := snapshot.job_list) is None or jobs is self._job_list:
            return ()
        self._job_list, before, rows = jobs, self._step_statuses, []
        self._step_statuses = {(j.id, j.started): j.step_status for j in jobs.by_id.values()}
        for job in jobs.by_id.values():
            if (previous := before.get((job.id, job.started))) == job.step_status:
                continue
            began = run_of(job).began
            # Slurm gives a start time in whole seconds. The previous read of Slurm may give a more
            # exact time for a new job.
            last_without = wall(_last_without(job, earlier)) if previous is None else began
            not_before = last_without if began < last_without < began + 1 else began
            if job.step_status or not_before > began:
                rows.append(JOB_DETAILS.row(JobDetails(job.id, began, job.step_status, not_before)))
        return rows

    def on_restart(self) -> Rows:
        self._step_statuses, self._view, self._job_list = {}, None, None
        return ()


def _last_without(job: Job, view: SlurmView | None) -> float:
    """Returns the last time at which a job that the view does not list had surely not started."""
    if view is None or view.job_list is None:
        return -math.inf
    nodes = (view.nodes.get(name) for name in job.nodes)
    was_idle = any(node and view.is_listed(node) and not node.in_use for node in nodes)
    return view.began if was_idle else view.job_list.read_at
