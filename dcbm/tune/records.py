"""What a sweep stores under `sweeps/ID/`, and how to read it without Ray or Optuna.

sweep.json              what is searched, on what
plans/N.json            trial N's settings, written before it starts
trials/N.json           how it ended
reruns/N-seedS.json     the same with another seed
answers/N-E.json        how trial N did on each subject, at its last epoch E
races/HASH.json         how this sweep's encoder won against others
results/K.json          a leaderboard and its model; an extended sweep has several
"""

from collections.abc import Sequence
from pathlib import PurePath
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field

from dcbm.common.words import percent_range
from dcbm.store.base import Store
from dcbm.store.records import Record, numbered_key, read_record, record_numbers
from dcbm.training.checkpoints import Rung, Scores

Params = dict[str, bool | int | float | str]
State = Literal["complete", "pruned", "failed"]


class SweepRecord(Record):
    FORMAT = "dcbm.sweep"

    id: str
    dataset: str
    backbone: str
    identity: dict[str, Any]  # all that decides a trial's result; `id` is the start of its digest
    created: str


class TrialPlan(Record):
    FORMAT = "dcbm.trial-plan"

    params: Params


class TrialRecord(Record):
    FORMAT = "dcbm.trial"

    id: int
    seed: int
    params: Params
    state: State
    reason: str | None  # why it failed
    history: list[Rung]
    seconds: float  # on its workers
    resumed_from: list[int]  # the epochs of the checkpoints from which it went on
    finished: str

    @property
    def scores(self) -> Scores:
        return {} if self.state == "failed" else self.history[-1].scores


class Standing(BaseModel):
    """One row of a leaderboard."""

    id: int
    state: State
    params: Params
    rank: int | None = Field(description="From 1, among complete trials.")
    scores: Scores = Field(description="On validation rows, at `epochs`; the mean over `seeds`.")
    epochs: int
    seeds: int
    interval: tuple[float, float] | None = Field(description="95%, over seeds, for the selection metric.")
    tied: bool = Field(description="Its seeds do not show it to be worse than the winner.")
    pareto: bool = Field(description="No complete trial is better on both the selection metric and JS.")
    seconds: float
    reason: str | None


class EncoderStanding(BaseModel):
    """One backbone at one input size."""

    backbone: str = Field(description="Its name at that size.")
    size: int
    latency_ms: float = Field(description="For one pass of one image in float32, where the sweep was started.")
    device: str
    within_budget: bool
    rows: int = Field(0, description="In the largest sample that it was tried on.")
    error: float | None = Field(None, description="On that sample; 1 is no better than guessing the mean.")
    won: bool = False
    verdict: str = Field("", description="Why it won or was dropped.")
    sweep: str | None = Field(None, description="The one that trained on it, if any did.")
    scores: Scores = Field({}, description="Of that sweep's winner.")

    @property
    def title(self) -> str:
        return f"{PurePath(self.backbone.removesuffix(f'@{self.size}px')).name} at {self.size} px"


class RaceRecord(Record):
    FORMAT = "dcbm.race"

    encoders: list[EncoderStanding]


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def in_points(self) -> str:
        return f"{100 * self.value:+.1f} points ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


class Gain(BaseModel):
    """What the search was worth, once the luck of choosing among its trials is taken out."""

    score: Estimate = Field(description="The winner's, by the sweep's metric.")
    label: Estimate = Field(description="What the search gained on trial 1 in that score.")
    concepts: Estimate | None = Field(description="The same in the concepts' score.")
    is_clear: bool = Field(description="One of those two intervals lies above zero.")
    kept_first: bool = Field(description="It is not, so trial 1 won.")


class SweepResult(Record):
    FORMAT = "dcbm.sweep-result"

    sweep: str
    model: str
    dataset: str
    backbone: str
    metric: str
    winner: int
    trials: list[Standing] = Field(description="Best first.")
    importances: dict[str, float] = Field(description="By setting, the greatest first. Empty if trials are too few.")
    warnings: list[str]
    table: str = Field(description="The leaderboard as Parquet.")
    study: str = Field(description="A journal file that Optuna and optuna-dashboard open.")
    tolerance: float | None = Field(description="Trials this close to the best `metric` compete on their concepts.")
    encoders: list[EncoderStanding] = Field(description="Those that were weighed. None for a dataset of features.")
    reading: str | None = Field(description="What the winner reads of its backbone, in words.")
    looks: int = Field(description="How many passes of the backbone an image takes.")
    gain: Gain | None

    @property
    def encoder(self) -> EncoderStanding | None:
        """The winner's."""
        return next((each for each in self.encoders if each.won), None)

    def about_encoder(self) -> list[str]:
        if not (encoder := self.encoder):
            return []
        latency = f"{encoder.latency_ms * self.looks:.1f} ms an image, in float32 on {encoder.device}"
        return [
            *([f"The encoder is {encoder.title}. {encoder.verdict}".strip()] if len(self.encoders) > 1 else []),
            *(f"{each.title} was dropped. {each.verdict}".strip() for each in self.encoders if not each.won),
            *([f"The model reads {self.reading}."] if self.reading else []),
            f"Latency of the whole backbone{', with the second look' * (self.looks > 1)}: {latency}.",
        ]

    def about_gain(self) -> list[str]:
        if not (gain := self.gain):
            return []
        metric = self.metric.replace("_", " ").replace("auroc", "AUROC")
        interval = percent_range((gain.score.low, gain.score.high))
        sentences = [
            f"Allowing for the luck of being chosen, the winner's {metric} is {gain.score.value:.1%} ({interval})."
        ]
        if len(self.trials) > 1:
            concepts = f", and {gain.concepts.in_points()} in the concepts' score" if gain.concepts else ""
            sentences.append(f"Against trial 1, the search gained {gain.label.in_points()} in {metric}{concepts}.")
            if not gain.is_clear:
                sentences.append(f"That is no clear gain{', so trial 1 is kept' * gain.kept_first}.")
        return sentences


def mean_scores(scores: Sequence[Scores]) -> Scores:
    known = {name: [value for each in scores if (value := each[name]) is not None] for name in scores[0]}
    return {name: fmean(values) if values else None for name, values in known.items()}


def sweep_folder(sweep: str) -> str:
    return f"sweeps/{sweep}"


def checkpoints_root(sweep: str) -> str:
    return f"{sweep_folder(sweep)}/checkpoints"


def answers_root(sweep: str) -> str:
    return f"{sweep_folder(sweep)}/answers"


def run_name(trial: int, seed: int) -> str:
    return f"{trial}-seed{seed}"


def read_sweeps(store: Store) -> list[SweepRecord]:
    """Oldest first."""
    keys = (f"{sweep_folder(sweep)}/sweep.json" for sweep in store.children("sweeps"))
    sweeps = [read_record(store, key, SweepRecord) for key in keys if store.exists(key)]
    return sorted(sweeps, key=lambda sweep: sweep.created)


def read_trials(store: Store, sweep: str) -> list[TrialRecord]:
    folder = f"{sweep_folder(sweep)}/trials"
    return [read_record(store, numbered_key(folder, number), TrialRecord) for number in record_numbers(store, folder)]


def read_result(store: Store, sweep: str, model: str | None = None) -> SweepResult | None:
    """The sweep's newest result, or its newest that chose `model`, which is NAME@N."""
    folder = f"{sweep_folder(sweep)}/results"
    results = (read_record(store, numbered_key(folder, n), SweepResult) for n in record_numbers(store, folder)[::-1])
    return next((result for result in results if model in (None, result.model)), None)


def losing_checkpoints(store: Store) -> list[str]:
    """The folders of the checkpoints that no longer serve."""
    sweeps = [sweep.id for sweep in read_sweeps(store)]
    return [f"{checkpoints_root(sweep)}/{run}" for sweep in sweeps for run in _finished_losers(store, sweep)]


def _finished_losers(store: Store, sweep: str) -> list[str]:
    """Runs that have ended, of trials that the newest leaderboard has below its winner. Others may yet win."""
    if not (result := read_result(store, sweep)):
        return []
    losers = {str(row.id) for row in result.trials if row.id != result.winner}
    ended = {run_name(trial.id, trial.seed) for trial in read_trials(store, sweep)}
    ended |= {name.removesuffix(".json") for name in store.children(f"{sweep_folder(sweep)}/reruns")}
    runs = {run: run.split("-") for run in store.children(checkpoints_root(sweep))}
    return [run for run, parts in runs.items() if parts[0] in losers and "-".join(parts[:2]) in ended]
