"""Freeing the space of checkpoints that no longer serve."""

from contextlib import suppress

from dcbm.errors import NotFoundError
from dcbm.store.base import Store
from dcbm.training.checkpoints import Checkpoints
from dcbm.tune.records import checkpoints_root, read_result, read_sweeps, read_trials, run_name, sweep_folder


def delete_losing_checkpoints(store: Store, dry_run: bool) -> list[int]:
    """Gives the size of each file."""
    sizes = []
    for sweep in read_sweeps(store):
        for run in _finished_losers(store, sweep.id):
            checkpoints = Checkpoints(store, f"{checkpoints_root(sweep.id)}/{run}")
            with suppress(NotFoundError):  # someone else is cleaning too
                sizes += [store.size(key) for key in checkpoints.keys()]  # noqa: SIM118
            if not dry_run:
                checkpoints.delete()
    return sizes


def _finished_losers(store: Store, sweep: str) -> list[str]:
    """Runs that have ended, of trials that the newest leaderboard has below its winner. Others may yet win."""
    if not (result := read_result(store, sweep)):
        return []
    losers = {str(row.id) for row in result.trials if row.id != result.winner}
    ended = {run_name(trial.id, trial.seed) for trial in read_trials(store, sweep)}
    ended |= {name.removesuffix(".json") for name in store.children(f"{sweep_folder(sweep)}/reruns")}
    runs = {run: run.split("-") for run in store.children(checkpoints_root(sweep))}
    return [run for run, parts in runs.items() if parts[0] in losers and "-".join(parts[:2]) in ended]
