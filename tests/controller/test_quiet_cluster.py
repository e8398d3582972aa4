"""While no node changes, the jobs are seldom listed, and yet every change of them shows at once."""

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


def share_node(cluster, name):
    """Starts a job that leaves no sign in the node's record, as under OverSubscribe."""
    cluster.slurm.jobs[7] = Job(7, "RUNNING", "runner", (name,), time.monotonic())


@pytest.fixture
def job(cluster):
    job = cluster.slurm.start_job("n1", "n2")
    cluster.run(10)
    return job


def test_idle_nodes_long_jobs_and_holds_need_a_list_only_every_five_seconds(cluster, job):
    cluster.drain("n3")
    cluster.run(20)
    assert 11 <= lists_in(cluster, 60) <= 13


@pytest.mark.parametrize("phase", PHASES)
def test_a_start_and_an_end_are_listed_at_the_next_read(cluster, job, phase):
    cluster.run(phase)
    new = cluster.slurm.start_job("n3")
    cluster.run_until(lambda: new in listed(cluster), within=1.1)
    cluster.run(10 + phase)
    cluster.slurm.end_job(job)
    cluster.run_until(lambda: listed(cluster)[job].ended, within=1.1)


def test_two_ends_in_one_second_are_both_listed_at_once(cluster, job):
    def end_next_job():
        slurm.during_job_read = lambda: None
        slurm.end_job(second)
        slurm.start_job("n1", "n2")
        for name in ("n1", "n2"):
            slurm.nodes[name].last_busy = last_busy

    slurm = cluster.slurm
    slurm.end_job(job)
    second, last_busy = slurm.start_job("n1", "n2"), slurm.nodes["n1"].last_busy
    slurm.during_job_read = end_next_job
    cluster.run_until(lambda: second in listed(cluster), within=1.1)
    cluster.run_until(lambda: listed(cluster)[second].ended, within=1.1)


@pytest.mark.parametrize("hidden_by", ["sharing", "suspension", "an old Slurm", "a failed list"])
def test_where_a_change_could_hide_every_read_has_its_list(cluster, job, hidden_by):
    if hidden_by == "sharing":
        share_node(cluster, "n1")
    elif hidden_by == "suspension":
        cluster.slurm.suspend_job(job)
    elif hidden_by == "an old Slurm":
        cluster.slurm.nodes["n4"].last_busy = ""
    else:
        cluster.slurm.job_error = "squeue: out of memory"
    cluster.run(6)
    assert lists_in(cluster, 20) >= 19


@pytest.mark.parametrize("wanted", [7, UNLISTED_JOB])
@pytest.mark.parametrize("phase", PHASES)
def test_a_job_that_a_check_waits_for_is_listed_at_the_next_read(cluster, job, wanted, phase):
    cluster.run(phase)
    share_node(cluster, "n1")
    cluster.daemons["primary"].controller._reconciler.jobs.want([wanted])
    cluster.run_until(lambda: 7 in listed(cluster), within=1.1)
