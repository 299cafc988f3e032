import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dcbm.tune.definition import Selection
from dcbm.tune.records import Rung, TrialRecord
from dcbm.tune.selection import best, falls_behind, leaderboard, ranking


def scores(label, concept=0.9, corrected=0.9, js=0.1, balanced=0.5):
    named = {"label": label, "concept": concept, "corrected": corrected, "balanced": balanced}
    return {f"{name}_accuracy": value for name, value in named.items()} | {"js": js}


def trial(id, *values, state="complete", seed=0, **named):
    history = [Rung(epoch=3 if state == "pruned" else 30, scores=scores(*values, **named))]
    reason = "diverged" if state == "failed" else None
    return TrialRecord(
        id=id,
        seed=seed,
        params={},
        state=state,
        reason=reason,
        history=history,
        seconds=1,
        resumed_from=[],
        finished="",
    )


def test_the_best_explanation_within_a_point_wins_and_js_breaks_ties():
    field = {1: scores(0.96, 0.90, 0.50), 2: scores(0.95, 0.95, 0.93), 3: scores(0.949, 1, 1)}
    assert best(field, Selection()) == 2
    assert best(field | {4: scores(0.95, 0.93, 0.95, js=0.05)}, Selection()) == 4
    assert best(field, Selection(tolerance=0)) == 1


def test_another_metric_and_a_method_without_concepts():
    field = {1: scores(0.99, None, None, None, balanced=0.6), 2: scores(0.9, None, None, None, balanced=0.8)}
    assert (best(field, Selection()), best(field, Selection(metric="balanced_accuracy"))) == (1, 2)


def test_a_failed_or_pruned_trial_never_wins():
    board = leaderboard([trial(1, 1.0, state="failed"), trial(2, 1.0, state="pruned"), trial(3, 0.2)], {}, Selection())
    assert [(row.id, row.rank, row.pareto) for row in board] == [(3, 1, True), (2, None, False), (1, None, False)]
    assert (board[-1].scores, board[-1].reason) == ({}, "diverged")


def test_seeds_overturn_a_lucky_trial_and_mark_ties():
    labels = {1: [0.97, 0.90, 0.91], 2: [0.96, 0.95, 0.96], 3: [0.86, 0.85, 0.861]}
    reruns = {id: [trial(id, label, seed=seed) for seed, label in enumerate(each)][1:] for id, each in labels.items()}
    trials = [*(trial(id, each[0]) for id, each in labels.items()), trial(4, 0.959)]
    board = leaderboard(trials, reruns, Selection())
    assert [(row.id, row.seeds, row.tied) for row in board] == [
        (2, 3, False),
        (1, 3, True),
        (3, 3, False),
        (4, 1, False),
    ]
    assert board[0].interval == pytest.approx(stats.ttest_1samp(labels[2], 0).confidence_interval())
    assert board[-1].interval is None


def test_a_finalist_that_fails_with_another_seed_loses():
    reruns = {1: [trial(1, 1.0, state="failed", seed=1)], 2: [trial(2, 0.8, seed=1)]}
    board = leaderboard([trial(1, 1.0), trial(2, 0.8)], reruns, Selection())
    assert [(row.id, row.reason) for row in board] == [(2, None), (1, "With seed 1: diverged")]


def test_the_pareto_front():
    trials = [trial(1, 0.9, js=0.3), trial(2, 0.8, js=0.1), trial(3, 0.8, js=0.2), trial(4, 0.7, js=0.1)]
    assert {row.id for row in leaderboard(trials, {}, Selection()) if row.pareto} == {1, 2}


def test_early_stopping_keeps_the_best_third_once_it_has_seen_three():
    rivals = [scores(label) for label in (0.1, 0.2, 0.3, 0.4, 0.5)]
    assert not falls_behind(scores(0), rivals[:2], Selection(), 3)
    assert [falls_behind(scores(label), rivals, Selection(), 3) for label in (0.35, 0.4, 0.6)] == [True, False, False]


@given(st.lists(st.builds(scores, *[st.integers(90, 96).map(lambda points: points / 100)] * 2), max_size=12))
def test_each_place_goes_to_the_best_of_the_rest_and_the_first_is_never_stopped(field):
    rest, selection = dict(enumerate(field)), Selection(tolerance=0.02)
    order = ranking(rest, selection)
    assert not order or not falls_behind(field[order[0]], [field[id] for id in order[1:]], selection, 3)
    for id in order:
        top = max(each["label_accuracy"] for each in rest.values())
        close = [each for each in rest.values() if each["label_accuracy"] > top - 0.025]
        assert rest.pop(id) == max(close, key=lambda each: (each["concept_accuracy"], each["label_accuracy"]))
    assert not rest


@pytest.mark.parametrize("corrected", [{"corrected_accuracy": 0.97}, {}])
def test_a_higher_explicit_accuracy_wins_nothing(corrected):
    honest = {"label_accuracy": 0.9, "concept_accuracy": 0.9, "explicit_accuracy": 0.5} | corrected
    bent = honest | {"concept_accuracy": 0.88, "explicit_accuracy": 0.9}
    assert ranking({1: bent, 2: honest}, Selection()) == [2, 1]
