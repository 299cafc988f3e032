import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from support.command import dcbm_command
from support.sweeps import small_sweep
from support.tiny import QUICK, TinyWorkspace

import dcbm
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.errors import DCBMError, PromotionRefusedError
from dcbm.method.core.config import TrainConfig
from dcbm.models.bundles import save_bundle
from dcbm.store.workspace import open_workspace
from dcbm.training.fit import fit
from dcbm.training.tasks import prepare_task


def test_a_version_that_is_as_good_overall_and_loses_one_slice_is_refused(tmp_path):
    workspace = TinyWorkspace(tmp_path)
    colours = workspace.dataset.concept_values[:, :3].argmax(1)
    truth = replace(
        workspace.dataset,
        name="sites",
        metadata={"site": [["big", "small"][colour == 2] for colour in colours.tolist()]},
    )
    # The first version learnt that green is blue, and the second that blue is green.
    for mistaken, taken_for in ((2, 3), (3, 2)):
        labels = np.where(truth.labels == mistaken, taken_for, truth.labels)
        task = prepare_task(workspace.store, save_dataset(workspace.store, truth).reference, workspace.backbone)
        config = TrainConfig(**QUICK, method="standard")
        save_bundle("sites", task, config, fit(replace(task, dataset=replace(task.dataset, labels=labels)), config))
    dcbm.promote("sites@1", workspace=workspace.path)
    with pytest.raises(PromotionRefusedError, match="clearly worse than sites@1 where site is small"):
        dcbm.promote("sites@2", workspace=workspace.path)


REQUIRED = {"min_recall": {"melanoma": 0.9}, "recall_confidence": 0.6, "error_level": 0.1}
SETTINGS = QUICK | {"epochs": 20}


def import_lesions(path, classes=("naevus", "keratosis", "melanoma"), width=6):
    """Of features. Every tenth row is a melanoma."""
    rows = np.arange(1200)
    kinds = np.where(rows % 10 == 0, 2, rows % 2)
    features = np.eye(width)[kinds] + np.random.default_rng(0).normal(0, 0.3, (len(rows), width))
    columns = {"label": np.array(classes)[kinds], "waxy": kinds == 1, "veil": kinds == 2}
    table = pa.table(columns | {"split": np.where(rows < 800, "train", "val")})
    dcbm.import_dataset(table, features=features, name="lesions", workspace=path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """lesions@1 requires nothing, and lesions@2, which is in production, is the same with requirements."""
    import_lesions(path := tmp_path_factory.mktemp("gate") / "workspace")
    dcbm.train("lesions", workspace=path, **SETTINGS)
    dcbm.set_thresholds("lesions@1", promote=True, workspace=path, **REQUIRED)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "workspace")


def train_command(path, *arguments):
    settings = [word for name, value in SETTINGS.items() for word in ("--setting", f"{name}={value}")]
    return dcbm_command("train", "lesions", *settings, *arguments, "--json", "--workspace", path)


def test_a_new_version_inherits_the_requirements_and_says_so(path):
    outcome = train_command(path, "--promote")
    assert REQUIRED.items() <= outcome.json["config"].items()
    assert outcome.json["summary"]["abstaining_share"] is not None
    assert "inherits from lesions@2, which is in production: a recall of 90% for 'melanoma'" in outcome.err

    lifted = train_command(path, *outcome.err.partition("To do without, add ")[2].partition(".\n")[0].split())
    assert [lifted.json["config"][name] for name in REQUIRED] == [{}, 0, 0]
    assert "inherits" not in lifted.err


def test_what_is_given_is_added_or_wins(path):
    config = train_command(path, "--min-recall", "keratosis=0.8", "--setting", "error_level=0.05").json["config"]
    assert [config[name] for name in REQUIRED] == [{"melanoma": 0.9, "keratosis": 0.8}, 0.6, 0.05]
    assert not train_command(path, "--name", "other").json["config"]["error_level"]


def test_a_requirement_that_cannot_be_kept_stops_the_training(path):
    with pytest.raises(DCBMError, match=r"(?s)inherits from lesions@2.*Leave out refit.*error_level=0"):
        dcbm.train("lesions", refit=True, workspace=path, **SETTINGS)
    import_lesions(path, classes=("naevus", "keratosis", "naevus"))
    for command in (dcbm.train, dcbm.sweep):
        with pytest.raises(DCBMError, match=r"(?s)Unknown class 'melanoma'.*--min-recall melanoma=0"):
            command("lesions", workspace=path)


@pytest.mark.slow
def test_a_sweep_keeps_its_trials_and_its_winner_inherits(shared_ray, path):
    options = {"config": small_sweep(trials=1, train={"epochs": 20}), "name": "swept", "workspace": path}
    first = dcbm.sweep("lesions", **options)
    dcbm.set_thresholds(first.model, promote=True, workspace=path, **REQUIRED)
    assert dcbm.sweep("lesions", **options).model == "swept@2"
    other = dcbm.sweep("lesions", seed=1, **options)
    assert REQUIRED.items() <= dcbm.load(other.model, workspace=path).bundle.manifest.config.items()


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        ({"error_level": 0}, "an error level of 10%"),
        ({"error_level": 0.2}, "an error level of 10%"),
        ({"min_recall": {"melanoma": 0.89}}, "a recall of 90% for 'melanoma'"),
        ({"recall_confidence": 0}, "60% confidence"),
    ],
)
def test_a_lost_or_weaker_requirement_is_refused(path, change, lost):
    with pytest.raises(PromotionRefusedError, match=f"does not keep what lesions@2 requires: {lost}"):
        dcbm.set_thresholds("lesions", promote=True, workspace=path, **change)
    assert lost in dcbm.promote("lesions@3", force=True, workspace=path).overruled[0]


def test_a_stricter_requirement_passes(path):
    assert dcbm.set_thresholds("lesions", error_level=0.05, promote=True, workspace=path).promoted


def test_a_lost_class_is_refused(path):
    dcbm.promote("lesions@1", force=True, workspace=path)
    import_lesions(path, classes=("naevus", "keratosis", "naevus"))
    with pytest.raises(PromotionRefusedError, match="can never answer 'melanoma', which lesions@1 can"):
        dcbm.train("lesions", promote=True, workspace=path, **SETTINGS)


def test_a_recall_that_falls_is_refused_although_accuracy_rises(path):
    store = open_workspace(path)
    truth, config = load_dataset(store, "lesions"), TrainConfig(**SETTINGS, method="standard")
    task = prepare_task(store, "lesions")
    # The first version learnt that keratoses are naevi, and the second that melanomas are.
    for mistaken in ("keratosis", "melanoma"):
        labels = np.where(truth.labels == truth.classes.index(mistaken), truth.classes.index("naevus"), truth.labels)
        save_bundle("rare", task, config, fit(replace(task, dataset=replace(truth, labels=labels)), config))
    dcbm.promote("rare@1", workspace=path)
    with pytest.raises(PromotionRefusedError, match="because it is clearly worse than rare@1 in its recall of 'melan"):
        dcbm.promote("rare@2", workspace=path)


def test_another_width_of_features_is_refused_unless_forced(path):
    import_lesions(path, width=8)
    model = dcbm.train("lesions", workspace=path, **SETTINGS).model
    with pytest.raises(PromotionRefusedError, match="takes 8 features where lesions@2 takes 6 features"):
        dcbm.promote(model, workspace=path)
    assert dcbm.promote(model, force=True, workspace=path).model == model
