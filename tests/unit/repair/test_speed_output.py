"""What the speed script's output is taken to mean, and how its figures are shown."""

import json

import pytest
from msgspec.structs import replace

from clusterops.checks.measurements import Comparison, Standing
from clusterops.cli.figure_tables import print_figures
from clusterops.inventory.repair import SpeedTest
from clusterops.repair.active_tests import ActiveTest

SETTINGS = SpeedTest(python="python3", environment={"HF_TOKEN": "hf_secret123"})
CRASH = {"failure": {"kind": "crash", "phase": "gemm", "message": "bad token hf_secret123"}}
FULL = {"failure": {"kind": "unable", "phase": "start", "message": "only 2 of 80 GiB is free"}}
NOT_CONNECTED = {"failure": {"kind": "crash", "phase": "connect", "message": ""}}


def judge_output(output, status=0):
    return ActiveTest("speed", SETTINGS).judge({"status": status, "output": output})


def judge(*gpus):
    """Each GPU is healthy, but for what is given."""
    healthy = {"model": "H100", "figures": {"gemm": 700, "all_reduce": 460}, "digest": "a"}
    report = {"torch": "2.9", "gpus": [healthy | gpu for gpu in gpus]}
    return judge_output(f"a warning\nclusterops-speed {json.dumps(report)}\n")


@pytest.mark.parametrize(
    ("gpus", "status", "words"),
    [
        ([{}, {}], "ok", "2 x H100"),
        ([], "unknown", "no GPU"),
        ([{}, CRASH], "fail", "GPU 1 crashed in the gemm phase: bad token ***"),
        ([CRASH, CRASH, {}], "unknown", "2 of 3 GPUs stopped"),
        ([CRASH], "unknown", "GPU 0 crashed"),
        ([{}, NOT_CONNECTED, {}], "unknown", "GPU 1 crashed in the connect phase"),
        ([{}, FULL], "unknown", "only 2 of 80 GiB"),
        ([{}, {"digest": "b"}, {}], "fail", "GPU 1 gave a wrong result"),
        ([{}, {"digest": "b", "model": "A100"}], "ok", "2 x"),
        ([{"wrong": ["gemm"]}], "fail", "GPU 0 gave a wrong result"),
        ([{"wrong": ["gemm"]}] * 2 + [{}], "unknown", "bit for bit"),
        ([{"digest": each} for each in "abc"], "unknown", "bit for bit"),
        ([{"wrong": ["gemm", "memory"]}] * 2, "fail", "GPU 0 gave a wrong result in memory"),
        ([{"power_limit": 700}, {"power_limit": 400}], "warn", "GPU 1 is limited to 400 W"),
        ([{"figures": {"gemm": -1}}], "unknown", "no result"),
        ([{"model": "two\nlines"}], "unknown", "no result"),
    ],
)
def test_only_a_gpu_that_differs_from_the_others_is_a_fault(gpus, status, words):
    verdict = judge(*gpus)
    assert verdict.status == status and words in verdict.summary


def test_a_python_without_pytorch_is_no_fault():
    verdict = judge_output("Traceback\nModuleNotFoundError: No module named 'torch'\n", status=1)
    assert verdict.status == "unknown" and "No module named 'torch'" in verdict.summary


@pytest.mark.parametrize(
    "report", ['{"x": ' + "[" * 90_000, "{", '{"torch": "2", "gpus": [1]}'], ids=len
)
def test_a_report_that_cannot_be_read_is_no_fault(report):
    assert judge_output(f"clusterops-speed {report}").status == "unknown"


def test_gpus_are_numbered_by_address_and_known_by_serial_or_else_uuid():
    verdict = judge(
        {"address": "0000:3a:00.0", "serial": "own", "uuid": "c"},
        {"address": "0000:1a:00.0", "serial": "board", "uuid": "a"},
        {"address": "0000:2a:00.0", "serial": "board", "uuid": "b"},
    )
    assert [(each.figure, each.part, each.serial) for each in verdict.measurements] == [
        ("gemm", "GPU 0", "a"),
        ("gemm", "GPU 1", "b"),
        ("gemm", "GPU 2", "own"),
        ("all_reduce", "", None),
    ]


def test_a_long_table_keeps_the_nodes_with_an_outlier_and_marks_it(capsys):
    def gemm(node, gpu):
        is_slow = (node, gpu) == (7, 3)
        return Comparison(
            node=f"n{node}",
            test="speed",
            figure="gemm",
            part=f"GPU {gpu}",
            serial=f"s{node}{gpu}",
            unit="TFLOP/s",
            pool=700,
            past=None,
            value=350 if is_slow else 700,
            standing=Standing.SLOW if is_slow else Standing.NORMAL,
        )

    print_figures([gemm(node, gpu) for node in range(30) for gpu in range(8)])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [line for line in lines if "*" in line] == ["n7 GPU 3 350 50% * slow, serial s73"]
    assert sum("GPU" in line for line in lines) == 8 and "29 nodes" in lines[-2]
    assert lines[0] == "Figures of speed, each with its share of the pool's median:"
    print_figures([replace(gemm(0, 0), pool=None)])
    assert capsys.readouterr().out.startswith("Figures of speed:\n")
