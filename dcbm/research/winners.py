"""Sweeps whose winners are measured and not kept, as in comparisons and the paper's experiments."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dcbm.method.core.config import TrainConfig
from dcbm.tune.driver import run_sweeps
from dcbm.tune.ledger import Ledger
from dcbm.tune.records import checkpoints_root, read_result, read_sweeps
from dcbm.tune.sweep import Conclusion, Sweep

logger = logging.getLogger(__name__)


def measure_winners(sweeps: Sequence[Sweep], conclusion: Conclusion, retry_failed: bool) -> None:
    """Afterwards each sweep has its `conclusions`, and no checkpoints."""
    if retry_failed:
        for sweep in sweeps:
            sweep.ledger.forget_failures()
    _warn_of_older_release([sweep.ledger for sweep in sweeps])
    wanted = sum(sweep.definition.wanted_trials for sweep in sweeps)
    done = sum(min(len(sweep.ledger.trials), sweep.definition.wanted_trials) for sweep in sweeps)
    logger.info(
        "%d sweeps, with %d of their %d trials finished. Seeds for each winner: %d.",
        *(len(sweeps), done, wanted, conclusion.seeds),
    )
    run_sweeps(sweeps, conclusion)
    for sweep in sweeps:
        store = sweep.task.store
        if not read_result(store, sweep.id):  # otherwise `dcbm sweep` ran it too, and `dcbm clean` decides
            for run in store.children(checkpoints_root(sweep.id)):
                sweep.ledger.checkpoints(run).delete()


def _warn_of_older_release(ledgers: Sequence[Ledger]) -> None:
    stored = read_sweeps(ledgers[0].store)
    afresh = sum(
        ledger.is_new and any(ledger.cannot_continue(other) and not ledger.differences(other) for other in stored)
        for ledger in ledgers
    )
    if afresh:
        logger.warning(
            "An older release ran %d of these sweeps, so they start afresh. What it stored is kept.",
            afresh,
        )


def search_outcome(sweep: Sweep) -> dict[str, Any]:
    return {"params": sweep.standings[0].params, "trials": len(sweep.standings), "sweep": sweep.id}


def unusual_settings(config: TrainConfig, usual: TrainConfig) -> dict[str, Any]:
    return {name: value for name, value in asdict(config).items() if value != getattr(usual, name)}
