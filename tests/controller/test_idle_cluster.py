"""An idle cluster's jobs are seldom listed, and yet every change of them shows at once."""

import time

import pytest

from clusterops.slurm.model import UNLISTED_JOB, Job

PHASES = [0.1, 1.3, 2.5, 3.7, 4.4]


def listed(cluster):
    return cluster.daemons["primary"].controller.snapshot().job_list.by_id


def lists_in(cluster, seconds):
    before = cluster.slurm.lists
    cluster.run(seconds)
    return cluster.slurm.lists - before


def add_unseen_job(cluster):
    """Adds job 7 on n1, and leaves that node's record as it is."""
    now = time.monotonic()
    cluster.slurm.jobs[7] = Job(7, "COMPLETED", "runner", ("n1",), now, now)


def test_idle_and_held_nodes_need_a_list_only_every_five_seconds(cluster):
    cluster.drain("n3")
    cluster.run(20)
    assert 11 <= lists_in(cluster, 60) <= 13


@pytest.mark.parametrize("seconds", [0.01, 100])
@pytest.mark.parametrize("phase", PHASES)
def test_a_new_job_is_listed_at_the_next_read(cluster, phase, seconds):
    cluster.run(10 + phase)
    job = cluster.slurm.start_job("n3", seconds=seconds)
    cluster.run_until(lambda: job in listed(cluster), within=1.1)


@pytest.mark.parametrize("phase", PHASES)
def test_a_short_job_beside_a_long_one_is_listed_at_the_next_read(cluster, phase):
    cluster.slurm.start_job("n1")
    cluster.run(10 + phase)
    add_unseen_job(cluster)
    cluster.run_until(lambda: 7 in listed(cluster), within=1.1)


def test_two_jobs_that_end_in_one_second_are_both_listed_at_once(cluster):
    cluster.run(10)
    first = cluster.slurm.start_job("n1")
    cluster.slurm.end_job(first)
    cluster.run_until(lambda: first in listed(cluster), within=1.1)
    add_unseen_job(cluster)
    cluster.run_until(lambda: 7 in listed(cluster), within=1.1)


@pytest.mark.parametrize("cause", ["a suspended job", "a hidden job", "an old Slurm", "an error"])
def test_where_a_change_could_hide_every_read_has_its_list(cluster, cause):
    slurm = cluster.slurm
    if cause == "a suspended job":
        slurm.suspend_job(slurm.start_job("n1"))
    elif cause == "a hidden job":
        del slurm.jobs[slurm.start_job("n1")]
    elif cause == "an old Slurm":
        slurm.nodes["n4"].last_busy = ""
    else:
        slurm.job_error = "squeue: out of memory"
    cluster.run(6)
    assert lists_in(cluster, 20) >= 19


@pytest.mark.parametrize("wanted", [7, UNLISTED_JOB])
@pytest.mark.parametrize("phase", PHASES)
def test_a_job_that_a_check_waits_for_is_listed_at_the_next_read(cluster, wanted, phase):
    cluster.run(10 + phase)
    add_unseen_job(cluster)
    cluster.daemons["primary"].controller._reconciler.jobs.want([wanted])
    cluster.run_until(lambda: 7 in listed(cluster), within=1.1)
