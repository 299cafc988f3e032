"""Comparisons, the paper's experiments and a sweep, on a real Ray, and how the report shows them."""

import json

import pytest
from support.reports import Page
from support.tiny import TinyWorkspace
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.cluster import ray_session
from dcbm.method.families import FAMILIES
from dcbm.research.comparison.records import Comparison
from dcbm.research.paper import records as arms
from dcbm.research.paper import spaces as recipes
from dcbm.research.results import read_results
from dcbm.store.records import read_record
from dcbm.tune.gain import TrialAnswers
from dcbm.tune.records import read_trials

pytestmark = pytest.mark.slow

BRIEF = {"epochs": 2, "head": "logits", "decoupler": "none"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    tiny = TinyWorkspace(tmp_path_factory.mktemp("studies"))
    tiny.model = tiny.train(epochs=1, name="plain")
    with ray_session(cpus=1):
        yield tiny


@pytest.fixture(scope="module")
def compared(tiny):
    return dcbm.compare("tiny", trials=2, seeds=2, backbone=tiny.backbone, workspace=tiny.path, **BRIEF)


def files(tiny):
    return {path for path in tiny.path.rglob("*") if path.is_file()}


def test_every_method_gets_the_same_budget_and_a_trial_without_its_hidden_layer(tiny, compared):
    assert [row.method for row in compared] == list(FAMILIES)
    for row in compared[:-1]:  # the linear probe tunes itself
        first, second = read_trials(tiny.store, row.sweep)
        assert first.params["hidden_dim"] > second.params["hidden_dim"] == (128 if row.method == "multitask" else 0)
        assert row.params in (first.params, second.params)


def test_a_methods_score_is_that_of_the_model_that_train_gives(tiny, compared):
    assert tiny.store.children("models") == ["plain"]
    dcbm_row, joint = compared[0], compared[list(FAMILIES).index("joint")]
    trained = dcbm.train(
        "tiny", method="joint", seed=1, backbone=tiny.backbone, workspace=tiny.path, **BRIEF, **joint.params
    )
    scores = dcbm.evaluate(trained.model, workspace=tiny.path)
    assert joint.errors[1] == scores.intervention.curve[0].errors
    assert joint.seeds[1]["label_loss"] == pytest.approx(scores.label_loss, rel=1e-2)
    assert joint.label_accuracy == pytest.approx(1 - sum(joint.errors) / 120)
    assert joint.difference == pytest.approx(joint.label_accuracy - dcbm_row.label_accuracy)
    assert joint.difference_interval[0] < joint.difference < joint.difference_interval[1]


def test_the_same_command_again_trains_nothing_and_prints_the_same(tiny, compared):
    before = files(tiny)
    command = ["compare", "tiny", "--trials", "2", "--seeds", "2", "--epochs", "2", "--setting", "decoupler=none"]
    command += ["--setting", "head=logits"]
    command += ["--backbone", tiny.backbone, "--workspace", str(tiny.path)]
    printed = json.loads(CliRunner().invoke(app, [*command, "--json"], catch_exceptions=False).stdout)
    assert not [path for path in before if "checkpoints" in path.parts]
    assert printed == [row.model_dump(mode="json") for row in compared]
    assert printed[list(FAMILIES).index("standard")]["concept_accuracy"] is None

    table = CliRunner().invoke(app, [*command, "--methods", "joint"], catch_exceptions=False).stdout
    assert "joint" in table
    assert "sequential" not in table
    assert files(tiny) == before


def test_by_default_all_are_cross_fitted_on_the_same_rows_beside_a_linear_probe(tiny):
    options = {"trials": 1, "seeds": 1, "epochs": 8, "hidden_dim": 0, "cross_fit": 3}
    rows = dcbm.compare(
        "tiny", methods=["joint", "linear-probe"], backbone=tiny.backbone, workspace=tiny.path, **options
    )
    assert next(read_results(tiny.store, "tiny@1", Comparison)).folds == 3
    judged = [read_record(tiny.store, f"sweeps/{row.sweep}/answers/1-8.json", TrialAnswers).rows for row in rows]
    assert judged == [[2] * 90] * 3
    assert min(row.label_accuracy for row in rows) > 0.9, rows
    assert rows[1].concept_accuracy > 0.9
    assert (len(rows[1].curve), rows[2].curve) == (4, [])


def test_fine_tuning_keeps_no_backbones(tiny):
    before = tiny.store.children("backbones")
    rows = dcbm.compare(
        "tiny", methods="standard", trials=1, seeds=1, finetune=1, keep_concepts="bar",
        backbone=tiny.backbone, workspace=tiny.path, **BRIEF,
    )  # fmt: skip
    assert [(row.method, "backbone_rate_factor" in row.params) for row in rows] == [("dcbm", True), ("standard", True)]
    assert tiny.store.children("backbones") == before
    stored = next(read_results(tiny.store, "tiny@1", Comparison))
    assert (stored.concepts, stored.settings["finetune"]) == (["bar"], 1)


def test_the_report_shows_the_sweep_the_comparison_and_the_experiments(tiny, compared, tmp_path, monkeypatch):
    monkeypatch.setitem(recipes.SIZES, "small", recipes.Size((0.5,), 1, {}))
    swept = dcbm.sweep("tiny", trials=3, seeds=1, backbone=tiny.backbone, workspace=tiny.path, **BRIEF)
    config = {"space": {}, "train": {"epochs": 2, "decoupler": "least-squares", "rectifier": "newton"}}
    options = {"experiments": "small", "config": config, "output": tmp_path, "seeds": 1, "workspace": tiny.path}
    page = Page(dcbm.write_report(swept.model, **options))

    assert {f"Winner: trial {swept.winner}", "Pareto front"} <= page.chart_text["leaderboard"]
    assert page.rows["leaderboard"][1][0].startswith(f"{swept.winner} winner")
    assert page.row("baselines", "CME")[1] == f"{compared[list(FAMILIES).index('cme')].label_accuracy:.1%}"

    (study,) = read_results(tiny.store, "tiny@1", arms.Experiments)
    (accuracy,) = study.values(arms.JOINT, 0.5, "label_accuracy")
    assert page.row("experiments", "Joint, alpha 0.01")[1] == f"{100 * accuracy:.1f}"
    assert study.values(arms.LOW_BETA, 0.5, "intervened_accuracy_decoupled")
    assert not study.values(arms.JOINT, 0.5, "intervened_accuracy_decoupled")
    free, bound = (study.values(arm, 0.5, "js") for arm in (arms.BETA_ARMS[0], arms.BETA_ARMS[-1]))
    assert bound < free
    assert len({result.sweep for result in study.results}) == len(study.results)
