"""The GPU checks on nvidia-smi's output from a real H100 and H200 in VMs, with driver 580.178.04.

Only the serial and the ids in the samples were changed. There, `nvlink -s` printed nothing.
"""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from clusterops.checks import registry
from clusterops.checks.gpu.check import GpuSettings
from clusterops.checks.gpu.memory import GpuMemorySettings
from clusterops.checks.gpu.speed import GpuSpeedSettings
from lab import gpus
from tests.unit.checks.gpu_node import GpuNode, expect

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def replay(tmp_path, monkeypatch):
    def replay(state, settings, model="H100"):
        node = GpuNode(tmp_path, monkeypatch, settings, model, count=1)
        node.profile = replace(node.profile, gpus=1)
        shutil.move(tmp_path / gpus.PCI / gpus.address(0), tmp_path / gpus.PCI / "0000:00:06.0")
        sample = SAMPLES / f"{model.lower()}-580-{state}.xml"
        node.write(f"{gpus.HOME}/report", sample.read_text())
        node.write(f"{gpus.HOME}/links", "")
        return node

    return replay


@pytest.mark.parametrize("state", ["idle", "load", "leak"])
def test_the_healthy_gpu_passes(replay, state):
    expect(replay(state, GpuSettings()).lasting_verdict(), "ok", "1 x H100, driver 580.178.04")


def test_an_h200_fits_its_profile(replay):
    expect(replay("idle", GpuSettings(), "H200").lasting_verdict(), "ok", "1 x H200")


def test_under_load_it_is_power_capped_and_not_hot(replay):
    (reading,) = replay("load", GpuSettings()).verdict().gpu_readings
    assert reading.throttle_seconds == {"thermal": 0, "power_brake": 0, "power_cap": 16.075805}
    assert (reading.load, reading.clock_mhz, reading.pcie_replays) == (99, 1440, 4)
    assert reading.power_watts == 698
    assert reading.clique is None


@pytest.mark.parametrize("state", ["idle", "load", "leak"])
def test_it_shows_no_sign_of_being_slow(replay, state):
    node = replay(state, GpuSettings())
    source = node.verdict()
    _, facts, context = node.last
    context = replace(context, verdicts={"gpu": source})
    expect(registry.judge(GpuSpeedSettings(), facts, context, None)[0], "ok")


def test_its_memory_is_free_when_idle(replay):
    expect(replay("idle", GpuMemorySettings()).verdict(), "ok")


def test_memory_that_no_job_owns_fails(replay):
    node = replay("leak", GpuMemorySettings())
    node.verdict()
    expect(node.verdict(120), "fail", "GPU 0")
