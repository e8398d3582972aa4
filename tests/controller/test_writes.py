"""No write arrives late or relies on an old read, and a write that is not sent is reported."""

import time

import pytest

from clusterops.errors import Exit
from clusterops.store.holds import HoldFolder
from tests.controller.verdicts import FULL, xid


def once(action):
    done = []

    def act(*what):
        if not done and action(*what) is not False:
            done.append(True)

    return act


def test_a_fault_is_drained_then_downed_and_released_on_evidence(cluster):
    cluster.set("disk", FULL, "n1")
    cluster.expect_out("n1", within=6)
    cluster.run(10)
    cluster.mend("disk", "n1")
    # The clean period begins at a probe and ends at a probe, and then comes a reconcile.
    assert cluster.expect_out(within=5 + 120 + 5 + 2) >= 120
    assert cluster.slurm.writes == [("DRAIN", "n1"), ("DOWN", "n1"), ("RESUME", "n1")]


@pytest.mark.parametrize("daemon", [True, False])
@pytest.mark.parametrize("down_for", [0.3, 1.5, 5.0])
@pytest.mark.parametrize("forget", [True, False])
def test_a_crash_of_slurmctld_just_before_down_kills_no_job(make_cluster, daemon, down_for, forget):
    cluster = make_cluster(2)
    slurm = (cluster.start() if daemon else cluster).slurm

    def crash(state, names):
        if state != "DOWN":
            return False
        slurm.crash(down_for, forget)
        slurm.queue = 600
        return True

    slurm.before_write = once(crash)
    cluster.drain("n1")
    cluster.run(30)
    assert slurm.queue and slurm.killed == []
    assert forget or (slurm.out() == {"n1"} and slurm.nodes["n1"].job is None)


def test_with_no_daemon_drain_adds_down_itself(make_cluster):
    cluster = make_cluster(2)
    cluster.drain("n1")
    assert cluster.slurm.nodes["n1"].flags == {"DRAIN", "DOWN"}


def test_a_later_batch_of_down_spares_a_node_that_was_resumed_during_an_earlier_one(make_cluster):
    cluster = make_cluster(12).start()
    slurm = cluster.slurm
    for name in slurm.nodes:
        cluster.drain(name, reason=f"ticket {name}")  # Each reason takes a call of its own.

    def resume_the_others(state, names):
        if state == "DOWN":
            for name in ("n7", "n8", "n9"):
                slurm.set_state(name, "RESUME")
                slurm.start_job(name)
        return state == "DOWN"

    cluster.kill()
    slurm.write_time, slurm.before_write = 0.6, once(resume_the_others)
    cluster.start().run(30)
    assert slurm.killed == [] and len(slurm.out()) == 12


@pytest.mark.parametrize("write", ["RESUME", "DRAIN", "DOWN"])
def test_a_drain_that_an_admin_makes_during_a_slow_read_is_left_alone(cluster, write):
    slurm = cluster.slurm
    cluster.drain("n1", seconds=20 if write == "RESUME" else None)
    began, slurm.job_read_time = time.monotonic(), 4.0
    if write == "DRAIN":
        slurm.set_state("n1", "RESUME")
    due = {"RESUME": 20 - 4, "DRAIN": 0, "DOWN": 6}[write]

    def admin_drains():
        if time.monotonic() < began + due:
            return False
        slurm.set_state("n1", "DRAIN", "replacing a DIMM")
        return True

    slurm.during_job_read = once(admin_drains)
    cluster.run(60)
    assert slurm.out() == {"n1"} and slurm.nodes["n1"].reason == "replacing a DIMM"


def test_a_slow_slurm_with_a_full_queue_still_gets_its_drain(cluster):
    slurm = cluster.slurm
    slurm.node_read_time, slurm.job_read_time, slurm.write_time = 3.0, 5.0, 3.0
    slurm.fill_queue(2)
    cluster.set("gpu", xid(79), "n1")
    cluster.run_until(lambda: "DOWN" in slurm.nodes["n1"].flags, within=80)


@pytest.mark.parametrize("seconds", [1.15, 4.0])
def test_a_slow_holds_folder_stops_no_write(make_cluster, clock, monkeypatch, seconds):
    cluster = make_cluster(500)
    cluster.drain("n[2-500]")
    cluster.start()
    load = HoldFolder.load

    def slow_load(folder):
        clock.now += seconds
        return load(folder)

    monkeypatch.setattr(HoldFolder, "load", slow_load)
    cluster.slurm.set_state("n2", "RESUME")
    cluster.set("disk", FULL, "n1")
    cluster.expect_out(*cluster.slurm.nodes, within=60)


def test_a_refused_write_is_visible_and_is_retried_sparingly(cluster):
    calls = []
    cluster.slurm.refusal, cluster.slurm.before_write = (
        "Invalid user id",
        lambda *w: calls.append(w),
    )
    assert cluster.drain("n1").exit_status is Exit.FAULT
    calls.clear()
    cluster.run(20)
    assert cluster.in_condition("unenforced") == {"n1"} and len(calls) <= 4
    cluster.slurm.refusal = None
    cluster.expect_out("n1")
    assert not cluster.in_condition("unenforced")


@pytest.mark.parametrize("restart", [True, False])
@pytest.mark.parametrize("delay", [5.0, 30.0])
def test_no_node_is_resumed_ahead_of_a_down_that_is_still_on_its_way(cluster, delay, restart):
    slurm = cluster.slurm
    cluster.drain("n1")
    slurm.write_time = delay
    cluster.run(9)
    slurm.write_time, slurm.queue = 0.01, 600
    if restart:
        cluster.kill()
        cluster.start()
    assert cluster.resume("n1").exit_status is Exit.FAULT or delay < 9
    cluster.run_until(lambda: slurm.nodes["n1"].job, within=90)
    cluster.run(60)
    assert slurm.killed == [] and slurm.writes.count(("DOWN", "n1")) == 1


def test_a_write_that_a_frozen_slurmctld_serves_late_is_undone(cluster):
    slurm = cluster.slurm
    slurm.before_write = once(lambda *_: setattr(slurm, "frozen", True))
    cluster.set("disk", FULL, "n1")
    cluster.run(20)
    cluster.mend("disk", "n1")
    cluster.run(200)
    slurm.frozen = False
    cluster.run_until(lambda: ("RESUME", "n1") in slurm.writes, within=20)
    assert slurm.out() == set()


def test_only_the_controller_in_control_writes_and_its_backup_keeps_the_holds(cluster):
    slurm = cluster.slurm
    cluster.start("backup").set("gpu", xid(79), "n1")
    cluster.run(20)
    assert slurm.writes == [("DRAIN", "n1"), ("DOWN", "n1")]
    cluster.mend("gpu", "n1")
    slurm.in_control = "backup"
    slurm.set_state("n1", "RESUME")
    cluster.expect_out("n1", within=2)
    cluster.run(600)
    assert cluster.held() == {"n1": "gpu"} and len(slurm.writes) == 4


@pytest.mark.parametrize("watching", ["daemon", "restarted daemon", "resume with no daemon"])
def test_a_drain_that_slurm_tried_on_top_of_ours_keeps_the_node_out(cluster, watching):
    slurm, job = cluster.slurm, cluster.slurm.start_job("n1")
    cluster.set("disk", FULL, "n1")
    cluster.expect_out("n1")
    if watching != "daemon":
        cluster.kill()
    slurm.fail_epilog("n1")
    slurm.end_job(job)
    cluster.mend("disk", "n1")
    if watching == "resume with no daemon":
        cluster.resume("n1")
    if watching != "daemon":
        cluster.start()
    cluster.run(300)
    assert slurm.out() == {"n1"} and slurm.nodes["n1"].reason == "Epilog error"
    slurm.set_state("n1", "RESUME")
    cluster.run(10)
    assert slurm.out() == set()


def test_slurms_drain_is_given_back_only_once_and_our_hold_outlasts_it(cluster):
    slurm = cluster.slurm
    cluster.drain("n1", reason="cables")
    slurm.fail_epilog("n1")
    cluster.run_until(lambda: slurm.nodes["n1"].reason == "Epilog error", within=3)
    slurm.set_state("n1", "RESUME")
    cluster.run(10)
    cluster.restart()
    assert "cables" in slurm.nodes["n1"].reason


@pytest.mark.parametrize("how", ["take over", "force"])
def test_a_person_can_overrule_slurms_drain(cluster, how):
    cluster.slurm.fail_epilog("n1")
    if how == "take over":
        cluster.drain("n1", take_over=True)
        cluster.run(3)
    cluster.resume("n1", force=how == "force")
    cluster.run(3)
    assert cluster.slurm.out() == set()


def test_a_log_that_cannot_be_read_is_visible_and_blocks_no_release(cluster):
    cluster.slurm.log_error = "Permission denied"
    cluster.set("disk", FULL, "n1")
    cluster.expect_out("n1")
    cluster.mend("disk", "n1")
    assert cluster.in_condition("slurm_log_unread") == {"n1"}
    cluster.expect_out(within=135)


@pytest.mark.parametrize("kind", ["file", "folder", "link to itself"])
@pytest.mark.parametrize("name", ["n{}[old].json", "n{} (copy).json", "notes{}.json", "-{}.json"])
def test_stray_files_in_the_holds_folder_stop_nothing(cluster, name, kind):
    cluster.drain("n1")
    for number in (1, 2):
        path = cluster.folder / "holds" / name.format(number)
        if kind == "file":
            path.write_text("x")
        elif kind == "folder":
            path.mkdir()
        else:
            path.symlink_to(path)
    cluster.set("disk", FULL, "n3")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clusterops.controller.event_log.log.isEnabledFor", lambda level: True)
        cluster.expect_out("n1", "n3")
