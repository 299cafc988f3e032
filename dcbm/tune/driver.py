"""Running sweeps inside a Ray session: the features, the resources, and the progress display."""

import logging
from collections.abc import Sequence
from functools import partial

from tqdm import tqdm

from dcbm.backbones.features import Map
from dcbm.cluster import Resources, cluster_has_gpu, parallel_map, require
from dcbm.cluster.capacity import cpus_per_gpu
from dcbm.cluster.storage import check_shared
from dcbm.common.progress import progress
from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.training.tasks import KeptConcepts, Task, prepare_task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.encoders import Race
from dcbm.tune.jobs import Stream
from dcbm.tune.selection import best, complete
from dcbm.tune.sweep import Conclusion, Sweep

logger = logging.getLogger(__name__)

_TRIALS_PER_GPU = 4
_MAX_TOGETHER = 32
_MIN_WAVES = 3  # so that the search still learns from its earlier trials


def trial_resources(definition: SweepDefinition) -> Resources:
    """What one trial takes. Raises unless some node has it."""
    asked = definition.resources
    gpus = asked.gpus and min(asked.gpus, 1)
    if gpus is None:
        gpus = (1 if definition.fine_tunes else 1 / _TRIALS_PER_GPU) if cluster_has_gpu() else 0
    need = Resources(asked.cpus or (cpus_per_gpu() if gpus and definition.fine_tunes else 1), gpus)
    require(need, "Each trial")
    return need


def prepare_on_cluster(store: Store, dataset: str, definition: SweepDefinition, keep: KeptConcepts = None) -> Task:
    """Check that the cluster can run the sweep at all, then extract the missing features of its one backbone."""
    if len(definition.backbone) > 1:
        raise DCBMError("Only `dcbm sweep` chooses among several backbones. Give one here.")
    backbone, spread = next(iter(definition.backbone), None), _on_cluster(store, definition)
    return prepare_task(store, dataset, backbone, keep, config=definition.for_features, map=spread)


def prepare_sweep(store: Store, dataset: str, definition: SweepDefinition, race: Race, keep: KeptConcepts) -> Sweep:
    """The same for the encoder that wins the race."""
    race.run(spread := _on_cluster(store, definition))
    winner, budget = race.winner, definition.latency_budget_ms
    if winner and len(race.standings) > 1:
        logger.info("The encoder is %s. %s", winner.title, winner.verdict)
    prepare = partial(prepare_task, store, dataset, winner.backbone if winner else None, keep, map=spread)
    task = prepare(config=definition.for_features)
    if winner and budget and (latency := winner.latency_ms * task.backbone.looks) > budget:
        if definition.base.second_look is True:
            logger.warning("With the second look that you asked for, an image takes %.1f ms: over the budget.", latency)
        else:
            logger.info("The second look is left out, since with it an image would take %.1f ms.", latency)
            definition = definition.fixing(second_look=False)
            task = prepare(config=definition.for_features)
    sweep = Sweep(task, definition)
    race.keep(sweep.id)
    return sweep


def _on_cluster(store: Store, definition: SweepDefinition) -> Map:
    on_gpus = bool(trial_resources(definition).gpus)
    if (definition.resources.gpus or 0) > 1:
        logger.warning("A trial uses one GPU, so each reserves one. `dcbm train --finetune --workers N` uses several.")
    check_shared(store)
    return partial(parallel_map, cpus=cpus_per_gpu(), gpus=1) if on_gpus else parallel_map


def run_sweeps(sweeps: Sequence[Sweep], conclusion: Conclusion | None = None) -> None:
    """Run what is missing from each sweep, on one set of workers with the first sweep's `resources`."""
    from dcbm.tune.executor.dispatcher import execute  # Ray Tune is slow to import

    first = sweeps[0].definition
    need = trial_resources(first)
    total = sum(max(sweep.definition.wanted_trials, len(sweep.ledger.trials)) for sweep in sweeps)
    with progress("Sweeping", total=total, unit="trial") as bar:
        bar.n = bar.initial = bar.last_print_n = _finished(sweeps)
        bar.miniters = 0  # redraw for a new stage too
        work = [(sweep.sweep_data, _shown(sweep, sweep.stream(conclusion), sweeps, bar)) for sweep in sweeps]
        execute(work, need, first.resources.concurrent, partial(trials_together, first, need, total))


def trials_together(definition: SweepDefinition, need: Resources, trials: int, workers: int) -> int:
    """How many a worker trains as one model. That saves a GPU's launches, and gains nothing on a CPU."""
    if definition.fine_tunes:
        return 1
    usual = min(_MAX_TOGETHER, max(1, trials // (_MIN_WAVES * workers))) if need.gpus else 1
    return definition.resources.together or usual


def _shown(sweep: Sweep, stream: Stream, sweeps: Sequence[Sweep], bar: tqdm) -> Stream:
    shown, prefix = None, f"{sweep.definition.base.method}, " if len(sweeps) > 1 else ""
    for order in stream:
        if shown != (shown := (len(sweep.ledger.trials), sweep.stage)):
            bar.set_postfix_str(prefix + _status(sweep), refresh=False)
        bar.update(_finished(sweeps) - bar.n)
        yield order
    bar.set_postfix_str(prefix + _status(sweep), refresh=False)
    bar.update(_finished(sweeps) - bar.n)


def _status(sweep: Sweep) -> str:
    if not (scores := complete(sweep.ledger.trials.values())):
        return sweep.stage
    selection = sweep.definition.selection
    leader = sweep.standings[0].id if sweep.standings else best(scores, selection)
    return f"best: trial {leader}, {selection.metric} {scores[leader][selection.metric] or 0:.1%}; {sweep.stage}"


def _finished(sweeps: Sequence[Sweep]) -> int:
    return sum(len(sweep.ledger.trials) for sweep in sweeps)
