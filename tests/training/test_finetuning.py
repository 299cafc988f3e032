import pytest
from PIL import Image
from support.tiny import TinyWorkspace, picture

import dcbm
from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.fetching import fetch_backbone
from dcbm.evaluation.directions import directions, pushes
from dcbm.training.finetuning import augment
from dcbm.training.run import TrainingRun

OPTIONS = {"finetune": 1, "epochs": 3, "smallest_crop": 0.95, "backbone_rate_factor": 1}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("finetuning"))


@pytest.fixture(scope="module")
def tuned(workspace):
    return dcbm.load(workspace.train(**OPTIONS), workspace=workspace.path)


def test_only_the_last_block_changes_and_the_model_serves(workspace, tuned):
    before = load_backbone(workspace.store, fetch_backbone(workspace.store, workspace.backbone)).state_dict()
    changed = {
        name.split(".")[2] for name, value in tuned.backbone.state_dict().items() if not value.equal(before[name])
    }
    assert changed == {"layer4"}
    assert tuned.predict(picture("blue")).label == "blue"
    validation = dcbm.evaluate(tuned.bundle.reference, split="val", workspace=workspace.path)
    assert validation.label_loss == pytest.approx(tuned.bundle.manifest.summary.validation.label_loss, rel=0.1)


@pytest.mark.parametrize(
    ("change", "trained_again"),
    [
        (lambda state: None, [3]),
        (lambda state: state.write_text("torn"), [1, 2, 3]),
    ],
    ids=["whole", "damaged"],
)
def test_an_interrupted_run_goes_on_to_the_same_model(workspace, tuned, monkeypatch, change, trained_again):
    advance, epochs = TrainingRun.advance, []

    def advance_until_interrupted(run, to_epoch):
        epochs.append(to_epoch)
        if epochs == [1, 2, 3]:
            raise KeyboardInterrupt
        advance(run, to_epoch)

    monkeypatch.setattr(TrainingRun, "advance", advance_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        workspace.train(**OPTIONS)
    change(*workspace.path.glob("checkpoints/*/*.safetensors"))
    resumed = dcbm.load(workspace.train(**OPTIONS), workspace=workspace.path)
    assert epochs == [1, 2, 3, *trained_again]
    assert resumed.bundle.manifest.checksum == tuned.bundle.manifest.checksum
    assert not list(workspace.path.glob("checkpoints/**/*.safetensors"))


@pytest.mark.parametrize("smallest_crop", [0.9, 1.0])
def test_a_mild_crop_keeps_its_share_of_the_image_at_any_aspect(smallest_crop):
    for aspect in (0, 0.5, 1):
        width, height = augment(Image.new("RGB", (400, 400)), [0, aspect, *[0.5] * 5], smallest_crop).size
        assert width * height == pytest.approx(smallest_crop * 400**2, rel=0.01)


def test_its_other_seeds_have_its_architecture(workspace, tuned, monkeypatch):
    shapes = []

    def record_shapes(model, features):
        shapes.append({name: value.shape for name, value in model.network.state_dict().items()})
        return pushes(model, features)

    monkeypatch.setattr("dcbm.evaluation.directions.pushes", record_shapes)
    directions(workspace.store, tuned.bundle, seeds=2)
    assert shapes[0] == shapes[1]
