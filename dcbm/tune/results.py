"""What a finished sweep leaves: a model, a leaderboard, a table and a study."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from dcbm.models.bundles import save_bundle
from dcbm.store.blobs import put_blob
from dcbm.store.records import append_record
from dcbm.training.run import TrainingRun
from dcbm.tune.optuna_study import importances, journal
from dcbm.tune.records import EncoderStanding, Standing, SweepResult, read_result
from dcbm.tune.sweep import Conclusion, Sweep

_MAX_DISAGREEMENT = 0.1


def storing_model(sweep: Sweep, name: str) -> Conclusion:
    """Makes the winner a version of `name`, unless it is one already."""
    return Conclusion(f"model-{name}", partial(_store_model, name, sweep.id))


def _store_model(name: str, sweep: str, run: TrainingRun) -> str:
    return save_bundle(name, run.task, run.config, run.finish(), sweep=sweep).reference


def save_result(sweep: Sweep, encoders: Sequence[EncoderStanding] = ()) -> SweepResult:
    """For a sweep that ran with `storing_model`. An unchanged result is not stored twice."""
    store, folder, (model,), backbone = sweep.task.store, sweep.ledger.folder, sweep.conclusions, sweep.task.backbone
    swept = {"sweep": sweep.id, "scores": sweep.standings[0].scores}
    encoders = [each.model_copy(update=swept) if each.won else each for each in encoders]
    warnings = _warnings(sweep)
    last = read_result(store, sweep.id)
    outcome = model, sweep.standings, sweep.gain, warnings, _rivals(encoders)
    unchanged = last and (last.model, last.trials, last.gain, last.warnings, _rivals(last.encoders)) == outcome
    if last and unchanged and store.exists(last.table) and store.exists(last.study):
        return last
    trials = sorted(sweep.ledger.trials.values(), key=lambda trial: trial.id)
    result = SweepResult(
        sweep=sweep.id,
        model=model,
        dataset=sweep.task.dataset.reference,
        backbone=sweep.task.backbone.name,
        metric=sweep.definition.selection.metric,
        tolerance=sweep.definition.selection.tolerance,
        winner=sweep.standings[0].id,
        trials=sweep.standings,
        importances=importances(sweep.definition, sweep.standings),
        warnings=warnings,
        encoders=encoders,
        reading=backbone.reading.in_words() if backbone.reading else None,
        looks=backbone.looks,
        gain=sweep.gain,
        table=put_blob(store, f"{folder}/results", _parquet(sweep.standings), ".parquet"),
        study=put_blob(store, f"{folder}/results", journal(sweep.definition, sweep.id, trials), ".log"),
    )
    append_record(store, f"{folder}/results", result)
    return result


def _rivals(encoders: list[EncoderStanding]) -> list[EncoderStanding]:
    """A lone encoder is timed anew each time, and a timing never comes out the same twice."""
    return encoders if len(encoders) > 1 else []


def _warnings(sweep: Sweep) -> list[str]:
    warnings, winner = [], sweep.standings[0]
    if (share := winner.scores.get("disagreement") or 0) > _MAX_DISAGREEMENT:
        warnings.append(
            f"The concepts alone give another label for {share:.0%} of the winner's predictions, so they do not "
            "explain those. Add concepts."
        )
    if winner.reason:
        warnings.append(f"The winner is not stable. {winner.reason}")
    if sweep.ran_out_of_time:
        warnings.append(
            f"The time budget ran out after {len(sweep.standings)} of {sweep.definition.wanted_trials} trials. "
            "The same command goes on from here."
        )
    return warnings


def _parquet(standings: list[Standing]) -> bytes:
    columns = {
        **{name: [getattr(row, name) for row in standings] for name in ("rank", "id", "state")},
        **{name: _one_type([row.params[name] for row in standings]) for name in standings[0].params},
        **{name: pa.array([row.scores.get(name) for row in standings], pa.float64()) for name in standings[0].scores},
        **{
            f"interval_{end}": pa.array([row.interval and row.interval[side] for row in standings], pa.float64())
            for side, end in enumerate(("low", "high"))
        },
        **{name: [getattr(row, name) for row in standings] for name in ("tied", "pareto", "seeds", "seconds")},
        "last_epoch": [row.epochs for row in standings],
        "reason": pa.array([row.reason for row in standings], pa.string()),
    }
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"format": "dcbm.leaderboard", "format_version": "1"}), sink)
    return sink.getvalue().to_pybytes()


def _one_type(values: list[object]) -> list[object]:
    """`finetune` mixes numbers with "all"."""
    return values if len(set(map(type, values))) == 1 else list(map(str, values))
