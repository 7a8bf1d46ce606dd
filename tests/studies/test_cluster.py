"""Real processes under torchrun, with Gloo on loopback."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import fprev
from fprev.render.cluster_report import cluster_text
from fprev.studies.cluster import ClusterSurvey, RankGroup
from tests.support import SUPPORT
from tests.support.exported import OTHERS

FPREV = f'"{sys.executable}" -m fprev'


def torchrun(folder, ranks, script):
    """Each rank runs a line of shell, which can tell them apart."""
    options = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks), "--no-python"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, "sh", "-c", script],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=400,
    )


@pytest.mark.parametrize("ranks", [3, 4])
def test_the_all_reduce_replays_bit_for_bit(tmp_path, ranks):
    done = torchrun(tmp_path, ranks, f'exec "{sys.executable}" "{SUPPORT / "ranks.py"}"')
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("checks passed") == 1 and "elements 0-" in done.stdout
    spec = fprev.load(tmp_path / "ring.json")
    assert spec.exact and spec.tree.n == ranks and len(spec.classes) > 1

    buffers = np.random.default_rng(0).standard_normal((ranks, 1001), np.float32)
    fprev.testing.assert_accurate(spec.replay(buffers), buffers, spec=spec)
    exported = {}
    exec(fprev.export_code(spec, "python"), exported)
    assert exported["replay"](buffers.tolist()) == spec.replay(buffers).tolist() and exported["self_test"]() == 0
    source = fprev.export_code(spec, "c")
    subprocess.run(
        ["cc", "-xc", "-", "-ffp-contract=off", "-lm", "-o", tmp_path / "ring"], input=source.encode(), check=True
    )
    subprocess.run([tmp_path / "ring"], check=True)
    assert all(np.array_equal(build(spec, tmp_path)([buffers]), spec.replay(buffers)) for build in OTHERS)


@pytest.mark.parametrize("ranks, odd", [(3, 0), (3, 2)])
def test_a_survey_names_the_rank_with_another_mkl_kernel(tmp_path, ranks, odd):
    """Each rank has its own folder, as on machines that share no disk."""
    survey = "survey -o job --backend torch --case '*.matmul-float32' --case '*.sum-float32'"
    script = f"mkdir $RANK; cd $RANK; [ $RANK = {odd} ] && export MKL_CBWR=COMPATIBLE; exec {FPREV} {survey}"
    done = torchrun(tmp_path, ranks, script)
    assert f"odd: rank {odd}\n" in done.stdout and "MKL_CBWR: unset | COMPATIBLE" in done.stdout, done.stderr
    found = json.loads((tmp_path / "0/job/ranks.json").read_text())
    assert found["odd_ranks"] == [odd] and found["same"] is False and done.returncode == 1
    assert list(found["groups"][1]["diff"]["cases"]) == ["torch.matmul-float32"]
    fetched = {str(path.relative_to(tmp_path / "0/job")) for path in tmp_path.glob("0/job/rank-[1-9]/torch*")}
    assert fetched == {f"rank-{odd or 1}/torch.matmul-float32.json"}


def test_a_rank_that_hangs_is_named_and_the_rest_is_kept(tmp_path):
    survey = "survey -o job --backend numpy --case '*.sum-float32' --timeout 10"
    done = torchrun(tmp_path, 3, f"[ $RANK = 1 ] && exec sleep 300; exec {FPREV} {survey}")
    assert "rank 1 is missing: it died, or was silent for 10 s" in done.stdout, done.stderr
    found = json.loads((tmp_path / "job/ranks.json").read_text())
    assert found["same"] is None and found["groups"][0]["ranks"] == [0, 2] and list(found["missing"]) == ["1"]


def test_a_rank_that_dies_stops_the_survey_and_the_rest_is_kept(tmp_path):
    dies = "until grep -qs exact job/ranks.json; do sleep 0.1; done; exit 9"
    done = torchrun(
        tmp_path,
        2,
        f"[ $RANK = 1 ] && {{ {dies}; }}; exec {FPREV} survey -o job --backend numpy --case '*.sum-float32'",
    )
    assert "what was gathered is in job" in done.stderr
    assert list(json.loads((tmp_path / "job/ranks.json").read_text())["missing"]) == ["1"]
    assert fprev.load(tmp_path / "job/rank-0/numpy.sum-float32.json").exact


def test_an_all_reduce_gives_up_on_a_rank_that_hangs(tmp_path):
    done = torchrun(
        tmp_path, 2, f"[ $RANK = 1 ] && exec sleep 300; exec {FPREV} reveal torch.all_reduce --set timeout=1"
    )
    assert "fprev: a rank has died, or gave no answer within 1 s" in done.stderr


def test_with_no_majority_no_rank_is_called_odd():
    found = ClusterSurvey(
        4, [RankGroup([0, 1], {"case": ["exact", "1"]}), RankGroup([2, 3], {"case": ["exact", "2"]})], {}
    )
    assert found.odd_ranks is None and "no majority" in cluster_text(found)


def test_an_all_reduce_needs_a_job(cli):
    done = cli("reveal torch.all_reduce")
    assert done.status == 2 and "torchrun" in done.err
