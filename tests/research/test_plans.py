"""What comparisons and experiments would run, and which stored ones a report shows. None of it needs Ray."""

from dataclasses import replace

import numpy as np
import pytest

import dcbm
from dcbm.data.dataset import save_dataset
from dcbm.errors import DCBMError
from dcbm.method.families import FAMILIES
from dcbm.research.comparison import records as comparisons
from dcbm.research.comparison.runs import judge
from dcbm.research.comparison.spaces import contenders, cross_fitted_alike
from dcbm.research.paper import records as arms
from dcbm.research.paper.spaces import Recipe
from dcbm.research.results import save_result


def test_each_method_searches_only_what_it_uses_with_the_same_number_of_trials():
    definitions = contenders(None, None, {}, trials=5)
    assert list(definitions) == list(FAMILIES)
    assert {own.wanted_trials for method, own in definitions.items() if method != "linear-probe"} == {5}
    assert not any(definition.selection.keep_defaults for definition in definitions.values())
    assert 0 in definitions["standard"].searched["hidden_dim"]
    assert [method for method in FAMILIES if "beta" in definitions[method].searched] == ["dcbm"]
    assert "alpha" in definitions["joint"].searched.keys() - definitions["sequential"].searched.keys()


@pytest.mark.parametrize(
    ("settings", "folds"), [({}, 5), ({"cross_fit": 3}, 3), ({"cross_fit": 0}, 0), ({"finetune": 1}, 0)]
)
def test_the_baselines_get_the_folds_that_dcbm_has(reported, settings, folds):
    definitions, found = cross_fitted_alike(contenders(["joint"], None, settings), reported.dataset)
    assert (found, definitions["joint"].outer_folds or 0, definitions["dcbm"].outer_folds) == (folds, folds, None)


def test_a_fixed_setting_is_not_searched_and_the_plain_method_has_no_hidden_layer():
    assert "dropout" not in contenders(["joint"], None, {"dropout": 0.1})["joint"].searched
    plain = contenders(["joint"], None, {}, plain=True)["joint"]
    assert (plain.base.hidden_dim, {"hidden_dim", "dropout"} & plain.searched.keys()) == (0, set())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["jiont"]}, "Did you mean 'joint'"),
        ({"method": "joint"}, "--methods"),
        ({"trials": 0}, "trials"),
        ({"seeds": 0}, "--seeds"),
        ({"keep_concepts": "barr"}, "Did you mean 'bar'"),
        ({"config": {"time_budget": "1m"}}, "unequal"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(reported, options, message):
    with pytest.raises(DCBMError, match=message):
        dcbm.compare("tiny", workspace=reported.path, **options)


def test_a_dataset_without_test_rows_is_refused(reported):
    tiny = reported.dataset
    save_dataset(reported.store, replace(tiny, name="untested", splits=np.where(tiny.splits == "val", "val", "train")))
    with pytest.raises(DCBMError, match="no test rows"):
        dcbm.compare("untested", workspace=reported.path)


def test_the_paired_interval_sees_a_gap_that_the_separate_ones_hide(reported, store):
    dataset = replace(reported.dataset, subjects=None)

    def runs(errors):
        names = ("balanced_accuracy", "explicit_accuracy", "concept_accuracy", "attribute_accuracy", "js")
        scores = dict.fromkeys((*names, "corrected_accuracy", "label_accuracy"), 1 - errors / 60)
        return [comparisons.Tested(scores=scores, wrong_rows=list(range(errors)), curve=[])] * 3

    tested = {"dcbm": runs(20), "joint": runs(28), "standard": runs(19)}
    ours, joint, standard = (judge(method, tested, dataset, params={}, trials=1, sweep="") for method in tested)
    assert joint.label_interval[1] > ours.label_interval[0]
    assert (ours.difference, joint.verdict, standard.verdict) == (None, "below DCBM", "no clear difference")

    stored = [
        comparisons.Comparison(dataset="tiny@1", backbone="b", concepts=concepts, settings={}, methods=methods)
        for concepts, methods in [
            (["bar"], [ours]),
            (["dot"], [ours, joint]),
            (["bar"], [ours, joint, standard]),
            (["bar"], [ours, joint]),
        ]
    ]
    for comparison in stored:
        save_result(store, "tiny@1", comparison)
    assert comparisons.read_comparisons(store, "tiny@1") == stored[:0:-1]


def test_the_experiments_follow_the_paper_and_only_one_arm_our_defaults():
    recipe = Recipe("full")
    plan = arms.planned(recipe.size.shares)
    assert {arm.method for arm, _ in plan} == FAMILIES.keys() - {"linear-probe"}
    paper, ours = recipe.definition(arms.DCBM), recipe.definition(arms.OURS)
    assert (paper.base.alpha, paper.base.beta, paper.base.decoupler, paper.base.refit) == (0.1, 1, "min-max", True)
    assert (paper.wanted_trials, paper.base.hidden_dim) == (4, 0)
    assert (ours.wanted_trials, ours.base.decoupler) == (1, "auto")


def test_a_recipe_can_fine_tune_and_cannot_move_what_an_arm_fixes():
    recipe = Recipe("small", {"space": {"alpha": [1, 2], "learning_rate": [0.1, 0.2]}, "train": {"finetune": "all"}})
    assert list(recipe.definition(arms.JOINT).searched) == ["learning_rate"]
    assert recipe.definition(arms.JOINT).base.finetune == recipe.definition(arms.OURS).base.finetune == "all"
