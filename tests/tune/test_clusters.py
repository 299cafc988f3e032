import json
import shutil
import sys

import pytest
from support.loopback import run_on_loopback_only
from support.s3 import needs_seaweed

from dcbm.models.registry import production_version
from dcbm.store.workspace import open_workspace
from dcbm.tune.records import read_sweeps

pytestmark = pytest.mark.slow


def story(name, folder, backbone):
    done = run_on_loopback_only([sys.executable, "-m", "support.cluster_stories", name, folder, backbone], timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads((folder / "seen.json").read_text())


@pytest.fixture(scope="module")
def three_nodes(tiny_with_features, tmp_path_factory):
    needs_seaweed()
    return story("three_nodes", tmp_path_factory.mktemp("nodes"), tiny_with_features.backbone)


@pytest.fixture(scope="module")
def jobs(tiny_with_features, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    store = open_workspace(shutil.copytree(tiny_with_features.path, folder / "workspace"))
    return story("autoscaled_jobs", folder, tiny_with_features.backbone) | {"store": store}


def test_cached_trials_share_a_gpu_and_fine_tuning_takes_a_whole_one(three_nodes):
    assert (three_nodes["share"]["gpus"], three_nodes["whole"]["gpus"]) == (0.25, 1)
    assert three_nodes["trainees by node"] == [2, 1]


def test_a_request_that_no_node_can_meet_is_an_error(three_nodes, jobs):
    assert "needs 3 CPU and 1 GPU" in three_nodes["too large"]
    assert "neither has nor can start" in jobs["too large"]


def test_trials_survive_the_death_of_a_worker_and_of_a_node(three_nodes):
    trials = {trial["id"]: trial for trial in three_nodes["trials"]}
    assert [trial["state"] for trial in trials.values()] == ["complete"] * 3
    assert sum(bool(trial["resumed_from"]) for trial in trials.values()) == 2
    unbroken = three_nodes["unbroken"]
    assert trials[unbroken["id"]]["history"][-1]["scores"]["label_loss"] == pytest.approx(unbroken["label_loss"], 1e-3)
    assert (three_nodes["result"]["model"], three_nodes["result"]["promoted"]) == ("tiny@1", True)
    assert three_nodes["released"]


def test_a_node_without_access_is_reported_before_the_first_trial(three_nodes):
    assert "cannot use the workspace" in three_nodes["no access"]
    assert three_nodes["sweeps"] == 1


def test_the_doctor_names_each_nodes_own_fault(three_nodes):
    failed = {(check["name"], check["node"]) for check in three_nodes["doctor"] if check["fix"]}
    assert len({check["node"] for check in three_nodes["doctor"]}) == 3
    # The node with a pretend GPU, and the one with a wrong key.
    assert sorted(name for name, _ in failed if name != "open files") == ["GPU 0", "workspace"]


def test_a_job_scales_the_cluster_up_and_promotes_its_winner(jobs):
    assert jobs["learns"]["code"] == 0, jobs["learns"]["output"]
    assert "2 complete, 1 failed" in jobs["learns"]["output"]
    assert (jobs["gpus"], production_version(jobs["store"], "tiny"), len(read_sweeps(jobs["store"]))) == (1, 1, 2)


def test_a_job_whose_trials_all_fail_says_why_and_fails(jobs):
    assert jobs["diverges"]["code"] != 0
    assert "1 of 1 failed" in jobs["diverges"]["output"]
    assert "Lower learning_rate" in jobs["diverges"]["output"]
    assert "Traceback" not in jobs["diverges"]["output"]
