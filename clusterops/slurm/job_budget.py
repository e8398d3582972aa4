"""Decides how often slurmctld may be asked for jobs.

slurmctld sends every job to every client that asks for a list, and it holds a lock meanwhile. The
cost is worked out mainly from the number of jobs, because the time that squeue takes also depends
on how busy this host is.
"""

import math
from collections import deque

# slurmctld spends about this many seconds on each job in an answer, and on a request for one job.
_RECORD_COST, _LOOKUP_COST = 3e-6, 5e-4
# About this share of squeue's run time is spent in slurmctld, so a slow squeue suggests a busy
# slurmctld. A list of jobs then counts as up to this many times its usual cost.
_SLURMCTLDS_PART, _MAX_SLOWDOWN = 0.4, 3.0
# A queue of up to this many jobs is listed after every read of the nodes, or at this interval while
# the cluster is idle.
_MAX_SHORT_QUEUE, _IDLE_INTERVAL = 2000, 4.5
# We may use these shares of slurmctld's time: for routine lists of all jobs, for such lists when a
# decision is waiting for one, and for requests for single jobs.
_ROUTINE_SHARE, _NEEDED_SHARE, _LOOKUP_SHARE = 0.003, 0.011, 0.0015
_MAX_LOOKUP_BURST = 100
# A daemon on standby lists jobs only for its history. It waits this share of MinJobAge between
# lists, so it sees each finished job before Slurm forgets it.
_STANDBY_PART = 0.8
# After a read of the nodes, the list of jobs is worth waiting for if it comes within this time.
QUICK_LIST_TIME = 0.5
# After a slow or failed list of jobs, the next one waits this many times as long as it took.
_PAUSE_FACTOR, _MAX_PAUSE = 4.0, 60.0


class _Share:
    """Keeps work to a share of the time in the long run, and allows a burst after a rest."""

    def __init__(self, share: float) -> None:
        self._share, self._paid_at = share, -math.inf

    def spend(self, cost: float, now: float) -> None:
        self._paid_at = max(self._paid_at, now) + cost / self._share

    def credit(self, burst: float, now: float) -> float:
        """Returns how much may be spent now. Unused time adds up to at most `burst`."""
        return burst - max(0.0, self._paid_at - now) * self._share


class JobBudget:
    """Remembers what the requests for jobs have cost."""

    def __init__(self) -> None:
        self._records = 0
        self._lists, self._lookups = _Share(_NEEDED_SHARE), _Share(_LOOKUP_SHARE)
        self._listed_at, self._failed = -math.inf, False
        # The shorter of the last two durations counts, so one slow list does not delay the next.
        self._durations = deque([0.0], maxlen=2)

    @property
    def is_list_cheap(self) -> bool:
        return self._records <= _MAX_SHORT_QUEUE and min(self._durations) <= QUICK_LIST_TIME

    def is_list_due(
        self, now: float, *, needed: bool, is_idle: bool, standby: bool, min_job_age: float
    ) -> bool:
        """Returns whether to ask slurmctld for all jobs now.

        Slurm forgets a finished job after `min_job_age` seconds, so lists should come sooner than
        that.
        """
        waited, took = now - self._listed_at, min(self._durations)
        if self.is_list_cheap:
            rest = min(_IDLE_INTERVAL, min_job_age / 2)
            return needed or self._failed or not is_idle or waited >= rest
        if standby and not self._failed:
            return waited >= _STANDBY_PART * min_job_age
        if took > QUICK_LIST_TIME:
            factor = 1.0 if needed and not self._failed else _PAUSE_FACTOR
            if waited < min(factor * took, _MAX_PAUSE):
                return False
        cost = self._list_cost()
        is_time = waited >= min(cost / _ROUTINE_SHARE, min_job_age / 2)
        return (needed or is_time) and self._lists.credit(2 * cost, now) >= cost

    def note_list(self, now: float, took: float, records: int | None) -> None:
        """Records what a list of all jobs cost. `records` is None if the list failed.

        A failed list is charged too, because slurmctld may have done the work.
        """
        self._listed_at, self._failed = now, records is None
        self._durations.append(took)
        self._records = self._records if records is None else records
        if self._records > _MAX_SHORT_QUEUE:
            self._lists.spend(self._list_cost(), now)

    def _list_cost(self) -> float:
        usual = self._records * _RECORD_COST
        return min(max(usual, _SLURMCTLDS_PART * min(self._durations)), _MAX_SLOWDOWN * usual)

    def note_outage(self) -> None:
        """Forgets how long the last lists took, since they were slow only while Slurm was down."""
        self._durations.append(0.0)

    def lookups_allowed(self, now: float) -> int:
        credit = self._lookups.credit(_MAX_LOOKUP_BURST * _LOOKUP_COST, now)
        return max(0, int(credit / _LOOKUP_COST))

    def note_lookup(self, now: float, records: int) -> None:
        self._lookups.spend(_LOOKUP_COST + records * _RECORD_COST, now)
