"""Values that the first release computed. A change to one of them retrains or orphans what users have stored."""

from dataclasses import asdict, fields, make_dataclass

import numpy as np
import pytest
from support.tiny import CLASSES, CONCEPTS, synthetic_problem

from dcbm.backbones.backbone import BackboneRecord
from dcbm.backbones.networks import Preprocessing
from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError
from dcbm.method.config import ADDED, TrainConfig
from dcbm.method.devices import seeded
from dcbm.training.checkpoints import Checkpoints
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import Task
from dcbm.tune.files import load_definition
from dcbm.tune.ledger import Ledger

FIRST_SETTINGS = """method seed alpha beta correction_weight correction_noise correction_blend correction_mistakes
    label_smoothing concept_smoothing balance_classes balance_concepts components implicit_dim hidden_dim dropout
    threshold_concepts signs epochs batch_size optimizer learning_rate weight_decay schedule step_epochs
    head_rate_factor finetune backbone_rate_factor smallest_crop refit decoupler intervention_values rectifier calibrate
    min_recall"""

# The first step's loss, and the validation loss after two epochs.
LOSSES = {
    "dcbm": (1.086530, 0.82628),
    "independent": (3.406786, 1.36989),
    "sequential": (3.406786, 0.58426),
    "joint": (1.136147, 1.32568),
    "standard": (3.150590, 0.79920),
    "standard-bottleneck": (3.271432, 1.36435),
    "multitask": (1.073378, 0.83295),
    "cme": (3.228484, 0.34088),
    "cbm-auc": (1.256500, 0.72816),
}


@pytest.fixture
def task(store):
    dataset = Dataset(
        name="pinned",
        version=1,
        classes=CLASSES,
        concepts=CONCEPTS,
        images=list("abc"),
        paths=list("abc"),
        labels=np.arange(3),
        concept_values=np.zeros((3, 5), np.int8),
        splits=np.array(["train", "val", "test"]),
    )
    preprocessing = Preprocessing(8, (0.5,), (0.5,))
    backbone = BackboneRecord(name="b", family="timm", config={}, weights="w", preprocessing=preprocessing, width=2)
    return Task(store, dataset, backbone, np.zeros((3, 2), np.float32))


def losses(task, method):
    # Without principal components, whose signs differ between processors.
    config = TrainConfig.from_record({"method": method, "epochs": 2, "components": 0, "hidden_dim": 16})
    run = TrainingRun(task, config, synthetic_problem())
    trainer = run.trainers[0]
    with seeded(0):
        first = trainer.objective(trainer.rows[:64], trainer.values)[0].item()
    run.advance()
    return first, run.scores()["label_loss"]


@pytest.mark.parametrize("method", LOSSES)
def test_each_method_has_its_loss(task, method):
    first, last = losses(task, method)
    assert first == pytest.approx(LOSSES[method][0], rel=1e-5)
    assert last == pytest.approx(LOSSES[method][1], rel=2e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"train": ADDED}, "4152bc5d3695"),
        ({"plain": True}, "832a78d524a3"),
        ({"train": {"method": "joint"}, "selection": {"folds": 3}}, "8d43e0ca4134"),
        ({"train": {"decoupler": "none", "finetune": 1}}, "fc8b613e3976"),
    ],
)
def test_a_sweep_keeps_its_id(task, options, expected):
    assert Ledger(task, load_definition(**options)).id == expected


def test_fine_tuning_keeps_its_checkpoints_key(task):
    folder = Checkpoints.of_training(task, TrainConfig.from_record({"finetune": 1})).folder
    assert folder == "checkpoints/4026d34173a6e9f84d6dd493d57acda1684bc767bdc448d4f578603d9102aeda"


def test_every_new_setting_says_what_its_absence_means():
    assert {setting.name for setting in fields(TrainConfig)} == {*FIRST_SETTINGS.split(), *ADDED}


def test_a_new_setting_changes_no_old_record_and_no_id(monkeypatch):
    today = TrainConfig.from_record({})
    stored, identity = asdict(today), today.identity()
    later = make_dataclass("Later", [("mixup", float, 0.2)], bases=(TrainConfig,), frozen=True)
    monkeypatch.setitem(ADDED, "mixup", 0.0)
    assert later.from_record(stored).mixup == 0
    assert later.from_record(stored).identity() == identity
    assert later(**stored).identity() == identity | {"mixup": 0.2}


def test_a_setting_from_a_later_release_asks_for_an_upgrade():
    with pytest.raises(DCBMError, match=r"'mixup'.*Upgrade dcbm"):
        TrainConfig.from_record({"mixup": 0.2})
