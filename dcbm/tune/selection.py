"""Judging trials: which to stop early, which wins, and which cannot be told from the winner."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from statistics import fmean

import numpy as np
from scipy import stats

from dcbm.tune.definition import Selection
from dcbm.tune.records import Scores, Standing, TrialRecord, mean_scores

_ROUNDING = 6  # scores are float32: decimals past this are not differences
_JS_WEIGHT = 1e-3  # below one row's worth of accuracy in practice, so it only breaks ties


def explanation(scores: Scores) -> float:
    """The mean of concept accuracy and of label accuracy once corrected, where a trial has those.

    Accuracy from the concepts alone does not count, since a leak would raise it.
    """
    parts = [score for name in ("concept_accuracy", "corrected_accuracy") if (score := scores.get(name)) is not None]
    return fmean(parts) if parts else 0.0


def objective(scores: Scores, metric: str) -> float:
    """What Optuna maximises. It needs one number, which `ranking` cannot give, so it only proposes."""
    return fmean([_of(scores, metric), explanation(scores)]) - _JS_WEIGHT * _of(scores, "js")


def ranking(scores: Mapping[int, Scores], selection: Selection) -> list[int]:
    """The one rule by which trials are stopped and chosen.

    Within the tolerance of the best label score, the best explanation comes first, and the lower JS breaks a tie. The
    rest are ranked in the same way.
    """
    label = {trial: _of(scores[trial], selection.metric) for trial in scores}

    def preference(trial: int) -> tuple[float, float, float, int]:
        return -round(explanation(scores[trial]), _ROUNDING), _of(scores[trial], "js"), -label[trial], trial

    by_label = sorted(scores, key=lambda trial: -label[trial])
    waiting = deque(by_label)
    close: list[tuple[float, float, float, int]] = []  # a heap of those within the tolerance of `top`
    ranks: dict[int, int] = {}
    for top in by_label:
        while waiting and round(label[top] - label[waiting[0]], _ROUNDING) <= selection.tolerance:
            heappush(close, preference(waiting.popleft()))
        while top not in ranks:
            ranks[heappop(close)[-1]] = len(ranks)
    return list(ranks)


def best(scores: Mapping[int, Scores], selection: Selection) -> int:
    return ranking(scores, selection)[0]


def falls_behind(scores: Scores, rivals: Sequence[Scores], selection: Selection, keep_one_in: int) -> bool:
    """Successive halving: go on only among the best of the trials that came this far, once there are enough."""
    field = dict(enumerate([scores, *rivals]))  # as trial 0, it wins a tie
    places = math.ceil(len(field) / keep_one_in)
    return len(rivals) >= keep_one_in and 0 not in ranking(field, selection)[:places]


def complete(trials: Iterable[TrialRecord]) -> dict[int, Scores]:
    return {trial.id: trial.scores for trial in trials if trial.state == "complete"}


def leaderboard(
    trials: Sequence[TrialRecord],
    reruns: Mapping[int, Sequence[TrialRecord]],
    selection: Selection,
    kept: int | None = None,
) -> list[Standing]:
    """Best first, after any trial that is `kept`. `reruns` has the finalists' runs with further seeds, in one order."""
    runs = {trial.id: [trial, *reruns.get(trial.id, [])] for trial in trials}
    seeds = {id: [run.scores for run in runs[id] if run.state != "failed"] or [{}] for id in runs}
    means = {id: mean_scores(seeds[id]) for id in runs}
    finished = {id: means[id] for id in complete(trials)}

    # Finalists come first, and one that failed with another seed comes after those that did not.
    tiers: dict[tuple[bool, int], dict[int, Scores]] = {}
    for id in finished:
        tiers.setdefault((id not in reruns, sum(run.state == "failed" for run in runs[id])), {})[id] = means[id]
    order = [id for tier in sorted(tiers) for id in ranking(tiers[tier], selection)]
    order.sort(key=lambda id: id != kept)
    ranks = {id: rank for rank, id in enumerate(order, 1)}

    def standing(trial: TrialRecord) -> Standing:
        id, metric = trial.id, selection.metric
        interval = confidence_interval([_of(scores, metric) for scores in seeds[id]])
        return Standing(
            id=id,
            state=trial.state,
            params=trial.params,
            rank=ranks.get(id),
            scores=means[id],
            epochs=trial.history[-1].epoch if trial.history else 0,
            seeds=len(seeds[id]),
            interval=(max(-1 if metric == "kappa" else 0, interval[0]), min(1, interval[1])) if interval else None,
            tied=id in order[1:] and _tied(seeds[id], seeds[order[0]], metric),
            pareto=id in finished and _on_front(means[id], finished.values(), metric),
            seconds=sum(run.seconds for run in runs[id]),
            reason=next((f"With seed {run.seed}: {run.reason}" for run in runs[id][1:] if run.reason), trial.reason),
        )

    return sorted(
        map(standing, trials),
        key=lambda row: (row.rank or math.inf, not row.scores, -row.epochs, -objective(row.scores, selection.metric)),
    )


def confidence_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean."""
    if len(values) < 2:
        return None
    # Scaled here, since scipy has no interval for seeds that all score the same.
    low, high = fmean(values) + stats.sem(values) * np.array(stats.t.interval(0.95, len(values) - 1))
    return float(low), float(high)


def _tied(seeds: Sequence[Scores], winner: Sequence[Scores], metric: str) -> bool:
    """Paired by seed, neither its label score nor its explanation is clearly below the winner's."""
    if len(seeds) != len(winner):
        return False
    pairs = list(zip(seeds, winner, strict=True))
    label_gap = confidence_interval([_of(own, metric) - _of(other, metric) for own, other in pairs])
    explanation_gap = confidence_interval([explanation(own) - explanation(other) for own, other in pairs])
    return all(gap is not None and round(gap[1], _ROUNDING) >= 0 for gap in (label_gap, explanation_gap))


def _on_front(scores: Scores, rivals: Iterable[Scores], metric: str) -> bool:
    own = _of(scores, metric), -_of(scores, "js")
    others = ((_of(rival, metric), -_of(rival, "js")) for rival in rivals)
    return not any(other != own and other[0] >= own[0] and other[1] >= own[1] for other in others)


def _of(scores: Scores, name: str) -> float:
    return scores.get(name) or 0.0
