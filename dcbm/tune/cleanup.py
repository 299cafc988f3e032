"""Finding the checkpoints that no longer serve."""

from dcbm.store.base import Store
from dcbm.tune.records import checkpoints_root, read_result, read_sweeps, read_trials, run_name, sweep_folder


def losing_checkpoints(store: Store) -> list[str]:
    """Their folders."""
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
