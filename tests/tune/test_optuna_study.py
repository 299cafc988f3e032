import itertools
import math
from statistics import median

from dcbm.tune.files import load_definition
from dcbm.tune.optuna_study import importances, propose
from dcbm.tune.records import Rung, TrialRecord
from dcbm.tune.selection import leaderboard


def search(definition, quality=lambda params: 0.5):
    """Each proposal sees only the records, as after a restart."""
    trials = []
    for number in range(1, definition.wanted_trials + 1):
        params = propose(definition, number, [trial.params for trial in trials], trials)
        history = [Rung(epoch=1, scores={"label_accuracy": quality(params)})]
        rest = {"seed": 0, "reason": None, "seconds": 0, "resumed_from": [], "finished": ""}
        trials.append(TrialRecord(id=number, params=params, state="complete", history=history, **rest))
    return trials


def test_neither_search_repeats_a_point_or_goes_past_the_last():
    space = {"alpha": [0.1, 1, 10], "implicit_dim": [8, 16], "optimizer": ["adamw", "sgd"]}
    for kind in ("grid", "tpe"):
        trials = search(load_definition({"search": kind, "space": space, "trials": 50}))
        assert sorted(tuple(trial.params.values()) for trial in trials) == list(itertools.product(*space.values()))


def test_the_seed_decides_the_proposals():
    first, again, other = (search(load_definition(trials=3, seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert first[1].params != other[1].params


def test_tpe_learns_from_the_records_and_importances_find_the_cause():
    wide = {"low": 1e-3, "high": 1e3, "log": True}
    definition = load_definition({"space": {"alpha": wide, "beta": wide}, "trials": 30})

    def distance(params):
        return abs(math.log10(params["beta"]) - 2)

    trials = search(definition, lambda params: 1 - distance(params) / 5)
    assert median(distance(trial.params) for trial in trials[-10:]) < 0.6  # at random it would be 2
    shares = importances(definition, leaderboard(trials, {}, definition.selection))
    assert list(shares) == ["beta", "alpha"]
    assert math.isclose(sum(shares.values()), 1)
