from pathlib import Path

import pytest

from dcbm.errors import DCBMError
from dcbm.training.settings import train_config
from dcbm.tune.definition import EarlyStopping
from dcbm.tune.files import load_definition
from dcbm.tune.optuna_study import propose
from dcbm.tune.space import Range

SHIPPED = Path(__file__).parents[2] / "tune"


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        (tmp_path / "sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_definition(tmp_path / "sweep.yaml", **overrides)

    return load


def test_the_default_searches_the_papers_settings_and_starts_from_what_train_trains():
    definition = load_definition()
    assert definition.searched.keys() >= {"alpha", "beta", "learning_rate", "implicit_dim", "weight_decay"}
    assert definition.wanted_trials >= 24
    assert definition.config(propose(definition, 1, [], [])) == train_config({})


def test_the_shipped_files_say_what_their_comments_promise():
    shipped = {path.stem: load_definition(path) for path in SHIPPED.glob("*.yaml")}
    assert shipped["quick"].searched == load_definition().searched
    assert (shipped["paper-grid"].wanted_trials, shipped["paper-grid"].base.hidden_dim) == (120, 0)
    assert shipped["finetune"].fine_tunes
    recipe = shipped["paper-recipe"]
    assert (recipe.wanted_trials, recipe.base.finetune, recipe.base.refit) == (24, "all", True)
    assert not recipe.config(propose(recipe, 1, [], [])).refit


def test_a_file_means_the_same_however_it_is_written(load):
    clean = load("space:\n  alpha: [0.5, 1.0]\n  learning_rate: {low: 0.001, high: 0.01, log: true}\n")
    assert clean.searched == {"alpha": [0.5, 1.0], "learning_rate": Range(low=0.001, high=0.01, log=True)}
    typed = "train:\r\nspace:\r\n  learning_rate: {log: True, low: 1e-3, high: 1E-2}\r\n  alpha: [1, .5, 1.0]  # é\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert load(typed.encode(encoding)).identity() == clean.identity()


def test_only_what_changes_a_trial_changes_the_identity(load):
    plain = load("").identity()
    assert load("trials: 99\ntime_budget: 2h\nselection: {seeds: 5}\nresources: {gpus: 1}\n").identity() == plain
    for change in ("seed: 1", "train: {epochs: 7}", "early_stopping: false", "selection: {metric: auroc}"):
        assert load(change).identity() != plain


def test_options_override_the_file_and_fix_what_it_searches(load):
    text = "trials: 5\nspace: {alpha: [1, 2], beta: [0, 1]}\ntrain: {epochs: 3, dropout: 0}\n"
    definition = load(text, trials=None, train={"alpha": "4", "epochs": 9, "dropout": None})
    assert definition.searched == {"beta": [0.0, 1.0]}
    assert (definition.base.alpha, definition.base.epochs, definition.base.dropout) == (4, 9, 0)
    assert (definition.trials, definition.wanted_trials) == (5, 2)


def test_a_file_names_one_backbone_or_several(load):
    assert (load("backbone: one").backbone, load("backbone: [one, two]").backbone) == (["one"], ["one", "two"])


def test_the_features_are_prepared_for_what_the_trials_will_do():
    assert load_definition(selection={"folds": 3}).for_features.cross_fit == 3
    assert load_definition({"space": {"finetune": [0, 2]}}).for_features.finetune == 2


def test_a_baseline_does_not_search_what_it_ignores():
    assert not load_definition(train={"method": "standard"}).searched.keys() & {"alpha", "beta"}


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("90s", 90), ("20 m", 1200), ("1.5H", 5400)])
def test_time_budgets(text, seconds):
    assert load_definition(time_budget=text).time_budget == seconds


@pytest.mark.parametrize(("epochs", "rungs"), [(15, (1, 2, 5)), (30, (1, 3, 9)), (4, (1,)), (1, ())])
def test_rungs(epochs, rungs):
    assert EarlyStopping().rungs(epochs) == rungs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails: 4", "Did you mean 'trials'"),
        ("selection: {metrik: auroc}", "Did you mean 'metric'"),
        ("space: {alhpa: [1]}", "Did you mean 'alpha'"),
        ("train: {epoch: 1}", "Did you mean 'epochs'"),
        ("space: {alpha: {low: 1, hihg: 2}}", "Did you mean 'high'"),
        ("alpha: [1, 2]", "under `space` or `train`"),
        ("trials: 0", "trials cannot be '0'"),
        ("trials: 1000000", "5000"),
        ("selection: {metric: js}", "balanced_accuracy"),
        ("selection: 3", "section of keys"),
        ("space: [alpha]", "section of keys"),
        ("early_stopping: {first: 2}", "early_stopping.first"),
        ("time_budget: soon", "90s, 20m"),
        ("resources: {gpus: 1.5}", "whole number"),
        ("space: {alpha: {low: 2, high: 1}}", "low below high"),
        ("space: {alpha: {low: 0, high: 1, log: true}}", "above 0"),
        ("space: {alpha: {low: 0, high: inf}}", "space.alpha.high .* finite number"),
        ("space: {alpha: []}", "one or more"),
        ("space: {alpha: [1, -1]}", "alpha cannot be"),
        ("space: {alpha: [nan]}", "alpha cannot be"),
        ("space: {implicit_dim: {low: 0.5, high: 8}}", "space.implicit_dim.low .* integer"),
        ("space: {alpha: {low: -1, high: 1}}", "alpha cannot be -1"),
        ("space: {alpha: {low: 1}}", "space.alpha.high .* required"),
        ("space: {alpha: {low: 1, high: 2, log: maybe}}", "space.alpha.log"),
        ("space: {optimizer: {low: adamw, high: sgd}}", "cannot be a range"),
        ("space: {seed: [1, 2]}", "cannot be searched"),
        ("space: {reading: [all, output]}", "chosen before the first trial"),
        ("space: {alpha: [1]}\ntrain: {alpha: 2}", "not both"),
        ("search: grid", "needs a list"),
        ("- a\n- b", "key: value"),
        ("space: {alpha: [1", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, message):
    with pytest.raises(DCBMError, match=message) as refusal:
        load(text)
    assert "sweep.yaml" in str(refusal.value)


def test_kappa_is_the_metric_of_grades_only_and_unless_another_is_named(load):
    assert [load("").for_label(ordered).selection.metric for ordered in (True, False)] == ["kappa", "label_accuracy"]
    assert load("selection: {metric: label_accuracy}").for_label(True).selection.metric == "label_accuracy"
    with pytest.raises(DCBMError, match="ordered: true"):
        load("selection: {metric: kappa}").for_label(False)
