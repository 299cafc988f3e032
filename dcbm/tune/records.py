"""What a sweep stores under `sweeps/ID/`, and how to read it without Ray or Optuna.

sweep.json              what is searched, on what
plans/N.json            trial N's settings, written before it starts
trials/N.json           how it ended
reruns/N-seedS.json     the same with another seed
results/K.json          a leaderboard and its model; an extended sweep has several
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field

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


class SizeStanding(BaseModel):
    """One input size of the backbone."""

    size: int
    backbone: str | None = Field(description="Its name at that size; None for the default.")
    latency_ms: float = Field(description="For one image in float32, where the sweep was started.")
    device: str
    within_budget: bool
    sweep: str | None = Field(None, description="None if it was too slow to be swept.")
    scores: Scores = Field({}, description="Of that sweep's winner.")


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
    sizes: list[SizeStanding] = Field(description="Those that were weighed, the largest first.")

    @property
    def size(self) -> SizeStanding | None:
        """The winner's."""
        return next((each for each in self.sizes if each.sweep == self.sweep), None)


def mean_scores(scores: Sequence[Scores]) -> Scores:
    known = {name: [value for each in scores if (value := each[name]) is not None] for name in scores[0]}
    return {name: fmean(values) if values else None for name, values in known.items()}


def sweep_folder(sweep: str) -> str:
    return f"sweeps/{sweep}"


def checkpoints_root(sweep: str) -> str:
    return f"{sweep_folder(sweep)}/checkpoints"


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
