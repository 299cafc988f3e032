import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.tiny import QUICK, TinyWorkspace

import dcbm
from dcbm.api.models import list_models
from dcbm.data.dataset import save_dataset
from dcbm.errors import DamagedError, DCBMError, NotFoundError, PromotionRefusedError
from dcbm.method.core.config import TrainConfig
from dcbm.models.bundles import read_manifest, save_bundle
from dcbm.store.workspace import open_workspace
from dcbm.training.fit import fit
from dcbm.training.tasks import prepare_task

UNTRAINED, REFITTED, CONTRARY = "tiny@4", "tiny@5", "tiny@6"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three good versions, then three that should not be promoted."""
    workspace = TinyWorkspace(tmp_path_factory.mktemp("registry"))
    task, config = prepare_task(workspace.store, "tiny", workspace.backbone), TrainConfig(**QUICK)
    finished = fit(task, config)
    for _ in range(3):
        save_bundle("tiny", task, config, finished)
    workspace.train(epochs=1, learning_rate=1e-9)
    workspace.train(refit=True)
    # Its concepts were learnt upside down, and the dataset that it names has them the right way up.
    values = task.dataset.concept_values.copy()
    values[:, :3] = values[:, [1, 2, 0]]
    save_bundle("tiny", task, config, fit(replace(task, dataset=replace(task.dataset, concept_values=values)), config))
    return workspace


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "workspace")


def production(path):
    return dcbm.load("tiny", workspace=path).version


def test_a_bare_name_needs_production(path):
    with pytest.raises(NotFoundError, match="tiny@1, tiny@2"):
        production(path)
    with pytest.raises(DCBMError, match="Say which version"):
        dcbm.promote("tiny", workspace=path)


def test_rollbacks_undo_promotions_in_turn(path):
    for version in (1, 2, 2, 3):
        dcbm.promote(f"tiny@{version}", workspace=path)
    assert [dcbm.rollback("tiny", workspace=path).model for _ in range(2)] == ["tiny@2", "tiny@1"]
    with pytest.raises(DCBMError, match="no earlier"):
        dcbm.rollback("tiny", workspace=path)
    (listing,) = list_models(workspace=path)
    assert [release.version for release in listing.history] == [1, 2, 3, 2, 1]
    assert listing.production == production(path) == 1


def test_racing_promotions_form_one_history(path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda version: dcbm.promote(f"tiny@{version}", workspace=path), (1, 2, 3)))
    history = list_models(workspace=path)[0].history
    assert sorted(release.version for release in history) == [1, 2, 3]
    assert [release.previous for release in history] == [None, history[0].version, history[1].version]


@pytest.mark.parametrize(
    ("model", "reason"),
    [(UNTRAINED, "clearly worse than tiny@1"), (REFITTED, "refitted"), (CONTRARY, "corrections lower its accuracy")],
)
def test_a_bad_candidate_is_refused_unless_forced(path, model, reason):
    dcbm.promote("tiny@1", workspace=path)
    with pytest.raises(PromotionRefusedError, match=reason):
        dcbm.promote(model, workspace=path)
    assert production(path) == 1
    assert reason in " ".join(dcbm.promote(model, force=True, workspace=path).overruled)
    assert f"tiny@{production(path)}" == model


def test_a_required_recall_is_checked_and_a_threshold_meets_it(original, path):
    with pytest.raises(PromotionRefusedError, match="its recall must be"):
        dcbm.promote(UNTRAINED, min_recall={"green": 0.9, "blue": 0.9}, workspace=path)
    weak = QUICK | {"epochs": 1, "learning_rate": 1e-9, "min_recall": {"green": 0.9}}
    result = dcbm.train("tiny", backbone=original.backbone, workspace=path, **weak)
    scores = dcbm.evaluate(result.model, split="val", workspace=path)
    assert list(result.summary.thresholds) == ["green"]
    assert scores.classes[2].recall >= 0.9


def test_rows_that_production_trained_on_do_not_judge(original, path):
    dcbm.promote("tiny@1", workspace=path)
    dataset = original.dataset
    swapped = dataset.splits.copy()
    swapped[dataset.splits == "train"], swapped[dataset.splits == "val"] = "val", "train"
    save_dataset(open_workspace(path), replace(dataset, splits=swapped))
    with pytest.raises(PromotionRefusedError, match="cannot be checked"):
        dcbm.train("tiny", backbone=original.backbone, promote=True, workspace=path, **QUICK)


@pytest.mark.parametrize("part", ["weights", "backbone", "manifest"])
def test_a_damaged_version_is_never_promoted(path, part):
    manifest = read_manifest(open_workspace(path), "tiny", 1)
    file = path / {"weights": manifest.weights, "backbone": manifest.backbone.weights}.get(part, "models/tiny/1.json")
    file.write_bytes(
        file.read_bytes().replace(b"e", b"a", 1) if part != "manifest" else file.read_bytes().replace(b"green", b"grey")
    )
    with pytest.raises(DamagedError, match="damaged"):
        dcbm.promote("tiny@1", force=True, workspace=path)
    assert list_models(workspace=path)[0].history == []
