"""The limits cap how many nodes are held, and the most severe faults get the slots."""

import pytest
from msgspec.structs import replace

from clusterops.checks.base import Cause
from tests.controller.verdicts import FULL, NFS_HUNG, xid


def names(first, last):
    return [f"n{number}" for number in range(first, last + 1)]


def fill_the_limit(cluster):
    cluster.set("disk", FULL, "n1", "n2")
    cluster.expect_out("n1", "n2")


@pytest.mark.parametrize("slowest", [2.0, 20.0])
def test_a_slow_script_that_fails_everywhere_holds_no_node(make_cluster, slowest):
    cluster = make_cluster(100).start()
    for number, node in enumerate(cluster.nodes.values()):
        node.seconds["script"] = 2.0 if number < 3 else slowest
    cluster.set("script", FULL, *cluster.nodes)
    cluster.probe("n1")
    cluster.run(40)
    assert cluster.slurm.writes == [] and "n1" in cluster.in_condition("shared_cause")


def test_a_slow_script_that_fails_on_a_few_nodes_holds_them(make_cluster):
    cluster = make_cluster(20).start()
    for node in cluster.nodes.values():
        node.seconds["script"] = 0.1 if node.name in names(1, 3) else 5.0
    cluster.set("script", FULL, *names(1, 3))
    cluster.probe(*names(1, 3))
    cluster.expect_out(*names(1, 3), within=7)


def test_a_verdict_that_is_only_repeated_confirms_nothing(cluster, clock):
    cluster.set("disk", replace(FULL, read_at=clock.now), "n1")
    cluster.run(100)
    assert cluster.slurm.writes == []


@pytest.mark.parametrize(("fault", "held"), [(NFS_HUNG, 0), (FULL, 1)])
def test_a_server_that_hangs_for_two_pools_is_shared_in_the_small_one(make_cluster, fault, held):
    cluster = make_cluster(7, 2).start()
    cluster.set("disk", fault, *cluster.nodes)
    cluster.run(30)
    assert len(cluster.slurm.out()) == held


def test_a_nodes_own_hung_mount_is_held_while_a_smaller_pools_server_is_down(make_cluster):
    cluster = make_cluster(12, 3).start()
    cluster.set("disk", NFS_HUNG, "n1", *names(13, 15))
    cluster.run(30)
    assert cluster.slurm.out() == {"n1"}


def test_other_faults_of_the_same_check_do_not_excuse_a_new_one(make_cluster):
    cluster = make_cluster(6).start()
    cluster.set("gpu", xid(119), *names(1, 4))
    cluster.run(10)
    assert cluster.in_condition("shared_cause") == set(names(1, 4))
    cluster.set("gpu", xid(79), "n6")
    cluster.set("gpu", replace(xid(79), causes=(Cause("xid 79"), Cause("xid 119"))), "n1")
    cluster.run(30)
    assert cluster.slurm.out() == {"n1", "n6"}


def test_broken_nodes_that_an_admin_has_drained_do_not_excuse_the_next(make_cluster):
    cluster = make_cluster(5)
    for name in names(1, 3):
        cluster.slurm.set_state(name, "DRAIN", "dead GPU")
    cluster.set("gpu", xid(79), *names(1, 4))
    cluster.start().expect_out(*names(1, 4))


def test_force_forgives_a_node_that_a_limit_left_in_service(cluster):
    cluster.set("gpu", xid(119, line=7), *cluster.nodes)
    cluster.run(10)
    cluster.resume("n1", force=True)
    assert cluster.record("n1").acknowledged.marks == {"gpu": "7"}


def test_hardware_faults_pass_the_default_limit_and_then_take_the_place_of_lesser_holds(cluster):
    fill_the_limit(cluster)
    for number, name in enumerate(names(3, 4)):
        cluster.set("gpu", xid(number), name)
    cluster.expect_out(*names(1, 4))
    cluster.set("gpu", xid(79), "n5")
    cluster.run(10)
    assert sorted(cluster.held().values()) == ["disk", "gpu", "gpu", "gpu"]
    assert cluster.in_condition("max_held") == set(names(1, 2)) - cluster.slurm.out() != set()


def test_hardware_faults_stop_at_two_thirds_of_a_pool(cluster):
    for number, name in enumerate(cluster.nodes):
        cluster.set("gpu", xid(number), name)
    cluster.run(30)
    assert (len(cluster.slurm.out()), len(cluster.in_condition("max_held"))) == (4, 2)


def test_a_limit_that_the_inventory_sets_binds_hardware_faults_too(make_cluster):
    cluster = make_cluster(6, policy={"max_held": "2"}).start()
    fill_the_limit(cluster)
    cluster.mend("disk", "n1")
    cluster.run(10)
    cluster.set("gpu", xid(79), "n3")
    cluster.expect_out("n2", "n3")


def test_a_free_slot_goes_to_the_hardware_fault_even_if_that_is_slower_to_confirm(make_cluster):
    cluster = make_cluster(6, policy={"max_held": "1"}).start()
    cluster.set("gpu", xid(48), "n1")
    cluster.expect_out("n1")
    cluster.set("disk", FULL, "n2")
    cluster.set("script", xid(79), "n3")
    cluster.nodes["n3"].seconds["script"] = 5.0
    cluster.run(320)
    cluster.mend("gpu", "n1")
    cluster.resume("n1")
    cluster.expect_out("n3")
    assert ("DRAIN", "n2") not in cluster.slurm.writes


@pytest.mark.parametrize("whose", ["an admin's", "a person's hold"])
def test_a_node_under_another_drain_takes_no_slot_until_that_lifts(cluster, whose):
    slurm = cluster.slurm
    if whose == "an admin's":
        slurm.set_state("n1", "DRAIN", "fans")
    else:
        cluster.drain("n1", seconds=60)
    cluster.set("disk", FULL, "n1")
    cluster.run(10)
    cluster.set("disk", FULL, "n2", "n3")
    cluster.expect_out("n1", "n2", "n3")
    if whose == "an admin's":
        slurm.set_state("n1", "RESUME")
    else:
        cluster.mend("disk", "n1")
    cluster.run(70)
    assert slurm.out() == cluster.held().keys() == {"n2", "n3"}


def test_a_hold_under_another_drain_is_back_at_once_if_there_is_a_slot(cluster):
    cluster.slurm.set_state("n1", "DRAIN", "fans")
    cluster.set("disk", FULL, "n1")
    cluster.run(10)
    cluster.slurm.set_state("n1", "RESUME")
    cluster.expect_out("n1", within=1.2)


def test_a_fault_that_a_whole_pool_has_during_maintenance_leaves_no_hold_behind(cluster):
    for name in cluster.nodes:
        cluster.slurm.set_state(name, "DRAIN", "driver upgrade")
    cluster.set("gpu", xid(119), *cluster.nodes)
    cluster.run(30)
    assert cluster.held() == {}


def test_a_node_that_slurm_no_longer_has_keeps_no_slot(cluster):
    fill_the_limit(cluster)
    for name in ("n1", "n2"):
        del cluster.slurm.nodes[name]
    cluster.set("disk", FULL, "n3")
    cluster.expect_out("n3")


def test_hardware_holds_that_a_drain_uncovers_take_the_place_of_lesser_ones(cluster):
    fill_the_limit(cluster)
    for number, name in enumerate(names(3, 6)):
        cluster.slurm.set_state(name, "DRAIN", "fans")
        cluster.set("gpu", xid(number), name)
    cluster.run(10)
    for name in names(3, 6):
        cluster.slurm.set_state(name, "RESUME")
    cluster.expect_out(*names(3, 6))
