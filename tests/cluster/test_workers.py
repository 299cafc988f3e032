"""On one real Ray with two cores: trials that share a worker, a shared fine-tuning, and a cluster that is taken."""

import logging
import shutil

import pytest
import ray
import safetensors.torch
import torch
import transformers
from support.sweeps import small_sweep
from support.tiny import SMALL, TinyWorkspace
from support.waiting import eventually

import dcbm
from dcbm.cluster import Resources, parallel_map
from dcbm.cluster.capacity import Watch
from dcbm.method.core.devices import best_device, seeded
from dcbm.training.checkpoints import Checkpoints
from dcbm.tune.records import read_trials

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(shared_ray, tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("workers"))


def test_trials_that_share_a_worker_are_pruned_one_by_one_and_keep_their_own_results(workspace, tmp_path):
    def trials(path, together):
        space = {"learning_rate": [1e-2, 5e-3, 2e-3, 1e-6, 1e-7, 1e30]}
        resources = {"together": together, "concurrent": together}
        config = small_sweep(search="grid", trials=6, space=space, resources=resources, train={"epochs": 10})
        result = dcbm.sweep("tiny", config=config, backbone=workspace.backbone, workspace=path)
        return read_trials(dcbm.load(result.model, workspace=path)._store, result.sweep)

    together, apart = trials(shutil.copytree(workspace.path, tmp_path / "copy"), 6), trials(workspace.path, 1)
    assert {trial.state for trial in together} == {"complete", "pruned", "failed"}
    assert [trial.state for trial in together] == [trial.state for trial in apart]
    for own, other in zip(together, apart, strict=True):
        assert own.scores.get("label_loss") == pytest.approx(other.scores.get("label_loss"), abs=1e-3)


def test_two_workers_go_on_from_one_workers_checkpoint_and_end_as_it_would(workspace, tmp_path, monkeypatch):
    """With a ViT, since on a CPU each worker normalises its own share of a batch."""
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    with seeded(0):
        transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 28, "width": 28}).save_pretrained(tmp_path)
    options = SMALL | {"epochs": 3, "finetune": "all", "backbone": str(tmp_path), "workspace": workspace.path}
    options |= {"optimizer": "sgd", "learning_rate": 0.02}  # Adam would hide a gradient of the wrong size
    alone, save = dcbm.train("tiny", name="alone", **options), Checkpoints.save

    def interrupted(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Checkpoints, "save", interrupted)
        dcbm.train("tiny", name="shared", **options)
    shared = dcbm.train("tiny", name="shared", workers=2, tensorboard=tmp_path / "runs", **options)

    def weights(record):
        state = safetensors.torch.load(workspace.store.read(record.weights))
        return torch.cat([state[name].flatten() for name in sorted(state)])

    one, two = (dcbm.load(result.model, workspace=workspace.path).bundle.manifest for result in (alone, shared))
    moved = (weights(one.backbone) - weights(one.base_backbone)).norm()
    assert (weights(two.backbone) - weights(one.backbone)).norm() < 0.03 * moved
    assert two.summary.validation.label_loss == pytest.approx(one.summary.validation.label_loss, abs=0.02)
    assert not list(workspace.store.files("checkpoints"))

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (folder,) = tmp_path.glob("runs/shared/*")
    assert [point.step for point in EventAccumulator(str(folder)).Reload().Scalars("label_loss")] == [2, 3]
    with pytest.raises(dcbm.DCBMError, match="room for 2 workers"):
        dcbm.train("tiny", workers=3, **options)


def test_a_worker_without_a_reserved_gpu_keeps_to_the_cpu_and_uses_its_cores(workspace):
    def seen(_):
        available, torch.cuda.is_available = torch.cuda.is_available, lambda: True
        try:
            return best_device().type, torch.get_num_threads()
        finally:
            torch.cuda.is_available = available

    assert list(parallel_map(seen, [0], cpus=2)) == [("cpu", 2)]


def test_work_that_must_wait_for_other_work_says_so(workspace, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dcbm"), "propagate", True)
    Watch(Resources())
    assert "other work holds" not in caplog.text
    holder = ray.util.placement_group([{"CPU": 2}])
    assert holder.wait(60)
    eventually(lambda: not ray.available_resources().get("CPU"))
    Watch(Resources())
    ray.util.remove_placement_group(holder)
    assert "other work holds the cluster" in caplog.text
