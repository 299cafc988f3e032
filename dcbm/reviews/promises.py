"""Whether a model keeps its promises at its new home, by blind reviews of a random sample alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dcbm.common.uncertainty import Interval
from dcbm.method.core.thresholds import finds, recall_names
from dcbm.models.bundles import ModelManifest
from dcbm.sequential.shares import LEVEL, cases_to_rule_out, rules_out, running_interval


class Sampled(NamedTuple):
    """One case. Classes are positions among the model's."""

    truth: int
    answer: int
    abstains: bool


@dataclass(frozen=True)
class Promise:
    kind: Literal["recall", "error_level"]
    name: str  # the class
    allowed: float  # the share of its cases that may be missed, or answered wrongly
    cases: int
    failures: int
    interval: Interval  # of the share of failures
    verdict: Literal["holds", "broken", "open"]
    more_reviews: int | None  # until a verdict, were they like those so far; None if that is out of sight


@dataclass(frozen=True)
class Prevalence:
    name: str
    cases: int
    share: float | None
    interval: Interval
    assumed: float | None  # if the model was given one


@dataclass(frozen=True)
class PromiseCheck:
    model: str
    cases: int
    promises: list[Promise]
    prevalence: list[Prevalence]

    @property
    def broken(self) -> list[Promise]:
        return [promise for promise in self.promises if promise.verdict == "broken"]


def judge(model: str, manifest: ModelManifest, sample: Sequence[Sampled]) -> PromiseCheck:
    """The promises share one chance in twenty of a wrong verdict, however often they are checked."""
    config, ordered = manifest.train_config, manifest.ordered
    tallies: list[tuple[Literal["recall", "error_level"], str, float, list[bool]]] = []
    for name, recall in config.min_recall.items():
        label = recall_names(manifest.classes, ordered)[name]
        own = (case for case in sample if finds(case.truth, label, ordered))
        tallies.append(("recall", name, 1 - recall, [not finds(case.answer, label, ordered) for case in own]))
    for label, name in enumerate(manifest.classes) if config.error_level else ():
        wrong = [case.answer != label and not case.abstains for case in sample if case.truth == label]
        tallies.append(("error_level", name, config.error_level, wrong))
    promises = [_promise(*tally, len(sample), LEVEL / len(tallies)) for tally in tallies]
    counts = {name: sum(case.truth == label for case in sample) for label, name in enumerate(manifest.classes)}
    prevalence = [
        Prevalence(
            name, n, n / len(sample) if sample else None, running_interval(n, len(sample)), config.prevalence.get(name)
        )
        for name, n in counts.items()
    ]
    return PromiseCheck(model, len(sample), promises, prevalence)


def _promise(
    kind: Literal["recall", "error_level"], name: str, allowed: float, failed: list[bool], reviews: int, level: float
) -> Promise:
    cases, failures, allowed = len(failed), sum(failed), round(allowed, 9)
    verdict: Literal["holds", "broken", "open"] = "open"
    if rules_out(allowed, failures, cases, level):
        verdict = "broken" if failures > allowed * cases else "holds"
    more = cases_to_rule_out(allowed, failures, cases, level)
    more_reviews = None if more is None else math.ceil(more * reviews / cases)
    return Promise(
        kind, name, allowed, cases, failures, running_interval(failures, cases, level), verdict, more_reviews
    )
