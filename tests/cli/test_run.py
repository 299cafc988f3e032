import json
import signal
import subprocess
import sys

import psutil
import pytest
from support.command import dcbm_command
from support.tiny import write_backbone
from support.waiting import eventually

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.demo import write_demo
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import out_of_fold
from dcbm.store.workspace import open_workspace


@pytest.mark.slow
def test_the_demo_goes_from_pictures_to_answers_through_a_real_backbone(tmp_path):
    command = [sys.executable, "-m", "dcbm", "demo", "--exit", "--json", "--workspace", tmp_path]
    done = subprocess.run(
        [*command, "--trials", "2", "--backbone", "timm/resnet18.a1_in1k"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    scores, tour = result["evaluation"], result["tour"]
    assert scores["label_accuracy"] > 0.6 > result["evaluation"]["commonest"]["label_accuracy"]
    assert scores["intervention"]["curve"][-1]["label_accuracy"] > scores["label_accuracy"]
    assert scores["confirmed_share"] > 0.7
    assert set(tour["statuses"].values()) == {200}
    assert (
        tour["intervention"]["probabilities"][tour["true_label"]]
        > tour["prediction"]["probabilities"][tour["true_label"]]
    )
    store = open_workspace(tmp_path)
    dataset = load_dataset(store, "demo")
    held_out, places = out_of_fold(store, load_bundle(store, "demo").manifest, dataset)
    # The cached features may be of half precision, and the service is not.
    stored = held_out.probabilities[places[dataset.paths.index(tour["image"])]].tolist()
    assert [tour["prediction"]["probabilities"][name] for name in dataset.classes] == pytest.approx(stored, abs=0.03)


@pytest.mark.slow
def test_run_serves_what_the_api_and_the_command_answer_and_ctrl_c_leaves_nothing(tmp_path):
    table, workspace, out = write_demo(tmp_path, rows=80), tmp_path / "workspace", tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "dcbm",
        "run",
        table,
        "--name",
        "flowers",
        "--json",
        "--port",
        "0",
        "--trials",
        "1",
    ]
    command += ["--backbone", write_backbone(tmp_path / "backbone"), "--ignore", "leaves", "--workspace", workspace]
    with out.open("w") as stdout:
        process = psutil.Popen(command, stdout=stdout)
    try:
        eventually(lambda: process.poll() is not None or out.read_text().endswith("\n}\n"), 600)
        result, image = json.loads(out.read_text()), tmp_path / "images" / "0000.jpg"
        assert "leaves" not in result["imported"]["concepts"]
        assert json.loads(subprocess.check_output(result["curl"], shell=True))["version"] == 1
        served = dcbm.Client(result["url"]).predict(image)
        (printed,) = dcbm_command("predict", "flowers", image, "--json", "--workspace", workspace).json
        local = dcbm.load("flowers", workspace=workspace).predict(image)
        assert served.probabilities == pytest.approx(local.probabilities, abs=1e-5)
        assert printed["probabilities"] == pytest.approx(local.probabilities, abs=1e-5)
        started = process.children(recursive=True)
    finally:
        process.send_signal(signal.SIGINT)
        code = process.wait(180)
    assert code == 0
    assert len(started) > 3
    assert psutil.wait_procs(started, timeout=20)[1] == []
