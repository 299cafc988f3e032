"""A sweep as a tracker shows it: one run, with a run for each trial below it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dcbm.training.tracking import Track, TrackedRun
from dcbm.tune.records import Rung, TrialRecord
from dcbm.tune.sweep import Sweep


@contextmanager
def tracked(sweep: Sweep, track: Track | None) -> Iterator[None]:
    """Trials that ended earlier are sent too, since the tracker may have been down, or not asked for."""
    if track is None:
        yield
        return
    record = sweep.ledger.record
    parent = TrackedRun(sweep.id, f"sweep {sweep.id}", {"dataset": record.dataset, "backbone": record.backbone})

    def send(trial: TrialRecord) -> None:
        key, params = f"{sweep.id}-trial-{trial.id}", {**trial.params, "seed": trial.seed}
        track(TrackedRun(key, f"trial {trial.id}", params, trial.history, trial.state, parent.key))

    track(parent)
    for _, trial in sorted(sweep.ledger.trials.items()):
        send(trial)
    sweep.ledger.on_end = send
    try:
        yield
    except BaseException:
        track(replace(parent, state="failed"))
        raise
    # Its scores are the winner's, by the number of trials, which an extended sweep adds to.
    best = Rung(epoch=len(sweep.standings), scores=sweep.standings[0].scores)
    track(replace(parent, history=[best], state="complete", model=sweep.conclusions[0]))
