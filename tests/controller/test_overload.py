"""A controller that has too little CPU, many logins, or a slow disk."""

import asyncio
import time

import pytest

from clusterops.checks.base import Status, Verdict
from clusterops.checks.gpu_readings import GpuReading
from clusterops.controller.troubles import Trouble
from clusterops.policy.gate_rule import DAEMON_TIMEOUT
from clusterops.probing.prober import Prober
from clusterops.store.history_reader import HistoryReader
from clusterops.store.history_writer import HistoryWriter
from tests.controller.fake_nodes import FakeLink
from tests.controller.verdicts import FULL

NODES = 400


class Cpu:
    """Each probe moves the clock on by `cost`: half for its request, and half for its reply."""

    def __init__(self, clock, monkeypatch):
        self.cost = 0.0

        def slowed(method):
            def run(*arguments):
                clock.now += self.cost / 2
                return method(*arguments)

            return run

        for name in ("_request", "_judge"):
            monkeypatch.setattr(Prober, name, slowed(getattr(Prober, name)))


@pytest.fixture
def overloaded(make_cluster, clock, monkeypatch):
    """A round of probes takes 12 s, although the interval is 5 s."""
    cpu = Cpu(clock, monkeypatch)
    cluster = make_cluster(NODES).start()
    cpu.cost = 12 / NODES
    cluster.run(40)
    return cluster, cpu


def test_an_urgent_probe_does_not_wait_for_the_routine_ones(overloaded):
    cluster, _ = overloaded
    scheduler = cluster.daemons["primary"].controller._scheduler
    last_in_line = max(scheduler.health, key=lambda name: scheduler.health[name].seen_at)
    cluster.set("disk", FULL, last_in_line)
    began = time.monotonic()
    scheduler.probers[last_in_line].request_probe()
    cluster.run_until(lambda: scheduler.health[last_in_line].failing, 30)
    assert time.monotonic() - began < 5


@pytest.mark.parametrize("during_check", [False, True])
def test_a_lost_hold_is_restored_while_probes_wait(overloaded, during_check):
    cluster, _ = overloaded
    cluster.drain("n1")
    if during_check:
        checking = cluster.loop.create_task(
            cluster.daemons["primary"].controller.probe(cluster.nodes)
        )
    cluster.slurm.set_state("n1", "RESUME")
    assert not cluster.slurm.out()
    assert cluster.expect_out("n1", within=100) < 9
    assert not (during_check and checking.done())


def test_every_node_keeps_its_turn_and_the_delay_is_reported_until_it_ends(overloaded):
    cluster, cpu = overloaded
    snapshot = cluster.snapshot()
    assert max(snapshot.now.monotonic - each.seen_at for each in snapshot.health.values()) < 15
    assert "Raise 'interval'" in snapshot.troubles[Trouble.LATE_PROBES]
    cpu.cost = 0.0
    cluster.run_until(lambda: not cluster.snapshot().troubles, 10)


@pytest.mark.parametrize("noisy", [NODES // 4, NODES])
def test_nodes_that_keep_asking_for_probes_hide_no_fault_and_no_delay(overloaded, noisy):
    cluster, cpu = overloaded
    probers = list(cluster.daemons["primary"].controller._scheduler.probers.values())
    cost, cpu.cost = cpu.cost, 0.0
    cluster.run_until(lambda: not cluster.snapshot().troubles, 10)

    async def keep_asking():
        while True:
            for prober in probers[:noisy]:
                prober.request_probe()
            await asyncio.sleep(1)

    cpu.cost = cost
    cluster.loop.create_task(keep_asking())
    cluster.run(25)
    assert Trouble.LATE_PROBES in cluster.snapshot().troubles
    cluster.set("disk", FULL, f"n{NODES}")
    cluster.expect_out(f"n{NODES}", within=40)


def test_a_command_for_one_node_does_not_wait_for_one_for_every_node(overloaded):
    cluster, _ = overloaded
    controller, done = cluster.daemons["primary"].controller, []
    cluster.loop.create_task(
        controller.probe(cluster.nodes, on_progress=lambda count, _: done.append(count))
    )
    cluster.run_until(lambda: done, 10)
    cluster.probe("n1")
    assert len(done) < NODES / 2


def test_nodes_that_are_removed_while_they_wait_leave_the_queues(overloaded):
    cluster, _ = overloaded
    controller = cluster.daemons["primary"].controller
    checking = cluster.loop.create_task(controller.probe(cluster.nodes))
    cluster.run(0.1)
    cluster._models = {"n1": "H100"}
    cluster.loop.run_until_complete(controller.reload(*cluster._settings("primary")[:2]))
    cluster.run_until(lambda: checking.done() and not cluster.snapshot().troubles, 20)
    assert checking.result().health.keys() == {"n1"}
    pacer = controller._scheduler.pacer
    cluster.run_until(lambda: not (pacer._queues or pacer._started), 1)


@pytest.fixture
def logging_in(make_cluster, monkeypatch):
    """A daemon has just started, and only the login to its last node does not hang."""
    start = FakeLink.start

    async def start_or_hang(link, transports, target):
        await asyncio.sleep(0.01 if target.name == "n1000" else 60)
        await start(link, transports, target)

    monkeypatch.setattr(FakeLink, "start", start_or_hang)
    cluster = make_cluster(1000)
    cluster.set("disk", FULL, "n1000")
    return cluster.start()


def test_a_command_does_not_wait_for_the_logins_to_other_nodes(logging_in):
    began = time.monotonic()
    logging_in.probe("n1000")
    assert logging_in.snapshot().health["n1000"].failing
    assert time.monotonic() - began < 1


def test_the_gate_does_not_wait_for_the_logins_to_other_nodes(logging_in):
    admitting = logging_in.daemons["primary"].controller.admit(["n1000"], time.time())
    assert logging_in.loop.run_until_complete(admitting).keys() == {"n1000"}


def test_a_history_query_does_not_wait_for_a_whole_prune(cluster, clock, monkeypatch):
    transact, controller = HistoryWriter._transact, cluster.daemons["primary"].controller

    def slowly(history, change):
        clock.now += 1
        transact(history, change)

    monkeypatch.setattr(HistoryWriter, "_transact", slowly)
    pruning = cluster.loop.create_task(controller.prune_history())
    cluster.run(0.1)
    assert cluster.loop.run_until_complete(controller.history(HistoryReader.nodes))
    assert not pruning.done()
    cluster.run_until(pruning.done, 60)
    assert not cluster.snapshot().troubles


def watch_for_pauses(cluster):
    """Returns a list that grows by the length of each turn of the event loop."""
    pauses = []

    async def watch():
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.1)
            pauses.append(time.monotonic() - before)

    cluster.loop.create_task(watch())
    return pauses


def test_the_gate_for_a_job_on_every_node_does_not_stall_the_daemon(
    make_cluster, clock, monkeypatch
):
    cpu, cluster = Cpu(clock, monkeypatch), make_cluster(NODES, interval="60s").start()
    cluster.run(10)
    cpu.cost, pauses = 12 / NODES, watch_for_pauses(cluster)
    controller, began = cluster.daemons["primary"].controller, time.monotonic()
    assert not cluster.loop.run_until_complete(controller.admit([*cluster.nodes], time.time()))
    assert time.monotonic() - began < DAEMON_TIMEOUT
    cluster.run(20)
    assert max(pauses) < 2
    probed = sum(each.seen_at >= began for each in cluster.snapshot().health.values())
    assert 30 < probed < 100, "the probes that had not started in time should be dropped"


def test_the_gate_for_a_small_job_does_not_wait_for_other_probes(overloaded):
    cluster, _ = overloaded
    controller, names = cluster.daemons["primary"].controller, [f"n{n}" for n in range(1, 9)]
    cluster.loop.create_task(controller.admit([*cluster.nodes], time.time()))
    began = time.monotonic()
    cluster.loop.run_until_complete(controller.admit(names, time.time()))
    assert all(cluster.snapshot().health[name].seen_at >= began for name in names)


def test_the_start_of_a_job_on_every_node_does_not_stall_the_daemon(
    make_cluster, clock, monkeypatch
):
    cpu, cluster = Cpu(clock, monkeypatch), make_cluster(NODES, interval="60s")
    gpu = GpuReading(index=0, address="0000:10:00.0")
    cluster.set("gpu", Verdict(Status.OK, "fine", gpu_readings=(gpu,)), *cluster.nodes)
    cluster.start().run(10)
    cpu.cost, began, pauses = 12 / NODES, time.monotonic(), watch_for_pauses(cluster)
    cluster.slurm.start_job(*cluster.nodes)
    cluster.run(20)
    assert all(each.read_at("gpu") > began for each in cluster.snapshot().health.values())
    assert max(pauses) < 2
