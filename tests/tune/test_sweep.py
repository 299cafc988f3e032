"""The sweep's decisions and records, with real training but without Ray."""

import errno
import io
import logging
import os
from collections import deque
from dataclasses import replace
from itertools import islice
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.sweeps import small_definition, steps

import dcbm
from dcbm.api.upkeep import clean
from dcbm.data.holdout import fold_splits
from dcbm.errors import DCBMError, StoreError
from dcbm.models.bundles import read_manifest
from dcbm.research.winners import measure_winners
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import prepare_task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.files import load_definition
from dcbm.tune.jobs import Report
from dcbm.tune.records import Rung, read_result, read_trials
from dcbm.tune.results import save_result, storing_model
from dcbm.tune.sweep import Conclusion, Sweep
from dcbm.tune.worker import DeviceData, JobRunner, step_together

pytestmark = pytest.mark.slow


@pytest.fixture
def task(tiny_with_features, store):
    return replace(tiny_with_features.task, store=store)


def run(task, **keys):
    """The sweep after it has run, and the jobs that it ran."""
    sweep = Sweep(task, small_definition(**keys))
    return sweep, list({id(job): job for job, _ in steps(sweep)}.values())


def to_model(task, **keys):
    sweep = Sweep(task, small_definition(**keys))
    deque(steps(sweep, storing_model(sweep, "tiny")))
    return save_result(sweep)


def alone(task, config):
    run = TrainingRun(task, config)
    run.advance()
    return run.scores()


def test_a_trial_scores_what_training_alone_scores_even_when_interrupted(task):
    keys = {"trials": 1, "resources": {"checkpoint_seconds": 0}}
    deque(islice(steps(Sweep(task, small_definition(**keys))), 2))
    sweep, (job,) = run(task, **keys)
    assert sweep.ledger.trials[1].resumed_from == [2]
    assert sweep.ledger.trials[1].scores == alone(task, job.config)


def test_a_damaged_checkpoint_costs_only_time(task):
    keys = {"trials": 1, "resources": {"checkpoint_seconds": 0}}
    deque(islice(steps(Sweep(task, small_definition(**keys))), 2))
    (weights,) = task.store.root.rglob("*.safetensors")
    weights.write_bytes(b"torn")
    sweep, (job,) = run(task, **keys)
    assert (sweep.ledger.trials[1].resumed_from, sweep.ledger.trials[1].scores) == ([], alone(task, job.config))


def test_weak_trials_stop_early_and_the_best_get_more_seeds(task):
    selection = {"finalists": 2, "seeds": 2, "keep_defaults": False}
    sweep, jobs = run(task, trials=8, selection=selection)
    pruned = [row for row in sweep.standings if row.state == "pruned"]
    assert pruned
    assert {row.epochs for row in pruned} == {1}
    assert [row.seeds for row in sweep.standings[:3]] == [2, 2, 1]
    assert len({repr(job.config) for job in jobs}) == len(jobs) == 10
    assert not run(task, trials=8, selection=selection)[1]


def test_a_change_starts_a_new_sweep_and_says_which(task, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dcbm"), "propagate", True)
    caplog.set_level(logging.INFO, "dcbm")
    first = Sweep(task, small_definition())
    changes = {
        "search space": Sweep(task, small_definition(space={"alpha": [1, 2]})),
        "dataset version.": Sweep(replace(task, dataset=replace(task.dataset, version=2)), small_definition()),
        "concepts.": Sweep(task.with_concepts("bar"), small_definition()),
    }
    for part, sweep in changes.items():
        sweep.ledger.announce()
        assert caplog.messages[-1].startswith(
            f"Starting a new sweep, {sweep.id}. Changed since sweep {first.id}: {part}"
        )
    assert Sweep(task, small_definition(trials=99)).id == first.id


def test_a_sweep_of_an_older_release_starts_afresh_and_keeps_its_trials(task, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dcbm"), "propagate", True)
    caplog.set_level(logging.INFO, "dcbm")
    identity = small_definition().identity()
    del identity["training settings"]["second_look"]
    with monkeypatch.context() as patched:
        patched.setattr(SweepDefinition, "identity", lambda _: identity)
        older, _ = run(task, trials=1)
    Sweep(task, small_definition(space={"alpha": [1, 2]}))  # more recent, and less like it

    afresh = Sweep(task, small_definition())
    afresh.ledger.announce()
    (notice,) = caplog.messages
    assert notice.startswith(f"Sweep {older.id} was run by an older release")
    assert (afresh.ledger.trials, read_trials(task.store, older.id)) == ({}, [older.ledger.trials[1]])

    monkeypatch.setattr("dcbm.research.winners.run_sweeps", lambda *_: None)
    measure_winners([afresh], Conclusion("scores", TrainingRun.scores), retry_failed=False)
    assert caplog.messages[1].startswith("An older release ran 1 of these sweeps")


@pytest.mark.parametrize(
    ("error", "reason"),
    [(RuntimeError("no such kernel"), "RuntimeError: no such kernel"), (torch.OutOfMemoryError(), "Out of memory")],
)
def test_a_trial_that_raises_is_recorded_and_can_be_retried(task, monkeypatch, error, reason):
    advance = TrainingRun.advance

    def failing(run, epoch):
        if run.config.alpha == 2 and epoch >= 3:
            raise error
        advance(run, epoch)

    with monkeypatch.context() as patched:
        patched.setattr(TrainingRun, "advance", failing)
        sweep, _ = run(task, space={"alpha": [1, 2]})
    assert [(row.params["alpha"], row.state) for row in sweep.standings] == [(1, "complete"), (2, "failed")]
    assert sweep.standings[1].reason.startswith(reason)
    assert not run(task, space={"alpha": [1, 2]})[1]
    sweep.ledger.forget_failures()
    assert [job.config.alpha for job in run(task, space={"alpha": [1, 2]})[1]] == [2]


def test_when_every_trial_diverges_the_error_says_so(task):
    with pytest.raises(DCBMError, match=r"2 of 2 failed.\n  Trial 1: Training diverged"):
        run(task, space={"learning_rate": [1e30, 1e31]})


def test_a_time_budget_ends_with_one_trial_at_least_and_the_next_run_goes_on(task):
    result = to_model(task, time_budget=1e-6, selection={"seeds": 2})
    assert [row.state for row in result.trials] == ["complete"]
    assert "ran out after 1 of 3 trials" in result.warnings[-1]
    assert len(run(task)[1]) == 2


def test_two_drivers_of_one_sweep_share_its_trials(task):
    sweeps = [Sweep(task, small_definition(trials=4, early_stopping=False)) for _ in range(2)]
    drivers = [steps(sweep) for sweep in sweeps]
    jobs = []
    while turn := [step for driver in drivers if (step := next(driver, None))]:
        jobs += [job for job, _ in turn]
    assert len(jobs) == 4
    assert sweeps[0].standings == sweeps[1].standings


def test_two_drivers_that_finish_together_store_one_winner(task):
    run(task, trials=1)
    sweeps = [Sweep(task, small_definition(trials=1)) for _ in range(2)]
    orders = [next(sweep.stream(storing_model(sweep, "tiny"))) for sweep in sweeps]
    data = DeviceData(sweeps[0].sweep_data, torch.device("cpu"))
    assert [JobRunner(data, order.job).step().conclusion for order in orders] == ["tiny@1", "tiny@1"]
    assert not task.store.exists("models/tiny/2.json")


def test_the_trial_that_would_win_is_not_stopped_early(task):
    """The last trial has by far the best labels, and the others the better concepts."""
    sweep = Sweep(task, small_definition(trials=4))
    for number, order in enumerate(filter(None, sweep.stream(None)), 1):
        label, concept = (0.95, 0.7) if number == 4 else (0.85, 0.9)
        scores = {"label_accuracy": label, "concept_accuracy": concept}
        history = [Rung(epoch=epoch, scores=scores) for epoch in (1, 4)]
        if order.on_report(Report(1, history[:1])):
            order.on_report(Report(4, history, complete=True))
    assert sweep.standings[0].id == 4


@pytest.mark.parametrize("writes", range(0, 26, 3))
def test_a_disk_that_fills_up_at_any_point_loses_nothing(task, monkeypatch, writes):
    keys = {"trials": 2, "train": {"epochs": 2}, "resources": {"checkpoint_seconds": 0}}
    fsync, left = os.fsync, iter(range(writes))

    def filling(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patched, pytest.raises(DCBMError, match="No space left"):
        patched.setattr(os, "fsync", filling)
        deque(steps(Sweep(task, small_definition(**keys))))
    sweep, _ = run(task, **keys)
    assert [row.state for row in sweep.standings] == ["complete"] * 2
    assert not list(task.store.root.rglob("*.draft"))


def test_folds_keep_subjects_whole_and_test_rows_out(task):
    folds = fold_splits(task.dataset, 3, seed=0)
    subjects, pooled = np.array(task.dataset.subjects), task.dataset.splits != "test"
    assert (sum(fold == "val" for fold in folds) == pooled).all()
    for fold in folds:
        assert ((fold != "test") == pooled).all()
        assert not set(subjects[fold == "val"]) & set(subjects[fold == "train"])
    with pytest.raises(DCBMError, match="too few subjects"):
        fold_splits(replace(task.dataset, subjects=["one", "two"] * 120), 3, seed=0)


def test_cross_validation_averages_the_folds_and_the_winner_trains_on_the_real_split(task):
    sweep = Sweep(task, small_definition(trials=1, selection={"folds": 2}))
    *_, (job, _) = steps(sweep, Conclusion("scores", lambda run: run.scores()))
    folds = enumerate(sweep.sweep_data.folds)
    losses = [alone(task.with_splits(splits), job.config.of_member(fold))["label_loss"] for fold, splits in folds]
    assert sweep.standings[0].scores["label_loss"] == pytest.approx(np.mean(losses), abs=1e-3)  # they are stacked
    assert sweep.conclusions == [alone(task, job.config)]


@pytest.mark.parametrize("train", [{"method": "standard"}, {"method": "sequential"}, {"finetune": 1, "epochs": 2}])
def test_baselines_and_fine_tuning_are_swept_too(tiny_with_features, tiny_copy, train):
    own = prepare_task(
        tiny_copy, "tiny", tiny_with_features.backbone, config=small_definition(train=train).for_features
    )
    result = to_model(own, trials=2, train=train)
    manifest = read_manifest(tiny_copy, "tiny", 1)
    assert manifest.config.items() >= (train | result.trials[0].params).items()
    assert (manifest.backbone != manifest.base_backbone) == ("finetune" in train)
    assert manifest.summary.validation.label_accuracy == pytest.approx(result.trials[0].scores["label_accuracy"], 0.05)


def test_trial_1_is_kept_unless_the_search_clearly_gains_on_it(task):
    noise = replace(task, features=np.random.default_rng(0).normal(size=task.features.shape).astype(np.float32))
    keys = {"trials": 6, "early_stopping": False}
    kept = to_model(noise, **keys)
    assert (kept.winner, kept.gain.kept_first, kept.about_gain()[-1]) == (
        1,
        True,
        "That is no clear gain, so trial 1 is kept.",
    )
    assert read_manifest(task.store, "tiny", 1).config["learning_rate"] == kept.trials[0].params["learning_rate"]
    assert to_model(noise, **keys, selection={"seeds": 1, "keep_defaults": False}).winner != 1

    # The default rate is nearer to the first, which learns nothing.
    gained = to_model(task, space={"learning_rate": [1e-9, 2e-2]})
    assert (gained.winner, gained.gain.label.low > 0) == (2, True)


def test_answers_by_subject_survive_a_restart_at_the_last_epoch_and_go_with_an_erasure(task, tiny_copy):
    task = replace(task, store=tiny_copy)
    sweep, _ = run(task, trials=2)
    answers = sweep.ledger.answers()
    assert (list(answers), sum(answers[1].rows), len(answers[1].rows)) == ([1, 2], 60, 30)
    for key in [
        file.key for part in ("trials", "answers") for file in tiny_copy.files(f"{sweep.ledger.folder}/{part}")
    ]:
        tiny_copy.delete(key)
    assert run(task, trials=2)[0].ledger.answers() == answers
    dcbm.erase("tiny", subject="subject 2", workspace=tiny_copy.uri)
    assert not list(tiny_copy.files(f"{sweep.ledger.folder}/answers"))


def test_only_the_winner_is_refitted(task):
    sweep = Sweep(task, small_definition(trials=2, early_stopping=False, train={"refit": True}))
    assert [job.config.refit for job, _ in steps(sweep, storing_model(sweep, "tiny"))] == [False, False, True]
    assert read_manifest(task.store, "tiny", 1).config["refit"]


def test_the_result_has_the_winners_model_a_table_and_a_study_for_the_dashboard(task):
    result = to_model(task, space={"learning_rate": [1e-3, 1e-2, 1e30]})
    manifest = read_manifest(task.store, "tiny", 1)
    assert (manifest.sweep, manifest.config["learning_rate"]) == (
        result.sweep,
        result.trials[0].params["learning_rate"],
    )
    assert read_result(task.store, manifest.sweep, "tiny@1") == result
    assert to_model(task, space={"learning_rate": [1e-3, 1e-2, 1e30]}) == result

    table = pq.read_table(pa.BufferReader(task.store.read(result.table))).to_pydict()
    assert (table["rank"], table["state"]) == ([1, 2, None], ["complete", "complete", "failed"])
    assert table["label_accuracy"][0] == result.trials[0].scores["label_accuracy"]

    from optuna_dashboard import wsgi
    from optuna_dashboard._storage_url import get_storage

    storage = get_storage(str(task.store.root / result.study))
    states = [trial.state.name for trial in optuna.load_study(study_name=result.sweep, storage=storage).trials]
    assert sorted(states) == ["COMPLETE", "COMPLETE", "FAIL"]
    request, statuses = {"PATH_INFO": "/api/studies/0", "wsgi.errors": io.StringIO()}, []
    setup_testing_defaults(request)
    page = b"".join(wsgi(storage)(request, lambda status, *_: statuses.append(status)))
    assert statuses == ["200 OK"]
    assert b"learning_rate" in page


def test_a_winner_whose_concepts_do_not_explain_it_draws_a_warning(task):
    train = {"epochs": 8, "beta": 0, "head": "logits", "correction_weight": 0, "learning_rate": 1e-2}
    unexplained = to_model(task.with_concepts("dot"), space={}, train=train)
    assert "The concepts alone give another label" in unexplained.warnings[0]
    assert not to_model(task, space={}, train=train | {"beta": 1, "epochs": 20}).warnings


def test_cleaning_frees_losers_only_and_the_sweep_can_still_use_them(task):
    keys = {"early_stopping": False, "resources": {"checkpoint_seconds": 0}}
    result = to_model(task, **keys)
    next(steps(Sweep(task, small_definition(trials=4, **keys))))

    def kept():
        return {path.parent.name for path in (task.store.root / "sweeps").rglob("*.safetensors")}

    foreseen = clean(dry_run=True, workspace=task.store.uri).removed
    assert (len(kept()), sum(key.startswith("sweeps/") for key in foreseen)) == (4, 4)
    assert clean(workspace=task.store.uri).removed == foreseen
    assert kept() == {f"{result.winner}-seed0", "4-seed0"}
    assert len(read_trials(task.store, result.sweep)) == 3
    assert len(to_model(task, trials=4, **keys).trials) == 4


def test_the_default_model_is_swept_out_of_fold_without_reruns(task):
    keys = {"trials": 2, "train": {"epochs": 2, "hidden_dim": 0}, "selection": {"folds": 3}}
    sweep = Sweep(task, load_definition(keys))
    jobs = [job for job, report in steps(sweep, storing_model(sweep, "tiny")) if report.complete]
    assert [(job.config.head, job.config.seed) for job in jobs] == [("values", 0)] * 3
    assert {"alpha", "beta", "learning_rate", "implicit_dim"} <= sweep.standings[0].params.keys()
    manifest = read_manifest(task.store, "tiny", 1)
    assert (manifest.choices.folds, manifest.summary.validation_rows) == (3, 180)
    assert manifest.summary.validation.label_accuracy == sweep.standings[0].scores["label_accuracy"]


def test_jobs_that_train_together_end_as_they_would_alone_and_one_that_diverges_harms_none(task):
    sweep = Sweep(task, small_definition(space={"learning_rate": [1e-3, 1e30, 1e-2]}, early_stopping=False))
    data, orders = DeviceData(sweep.sweep_data, torch.device("cpu")), islice(sweep.stream(None), 3)
    running = {JobRunner(data, order.job): order for order in orders}
    while running:
        for runner, report in step_together(list(running)).items():
            if not running[runner].on_report(report):
                del running[runner]
    trials = sorted(sweep.ledger.trials.values(), key=lambda trial: trial.params["learning_rate"])
    assert [trial.state for trial in trials] == ["complete", "complete", "failed"]
    for trial in trials[:2]:
        assert trial.scores == pytest.approx(alone(task, sweep.definition.config(trial.params)), abs=1e-3)


def test_a_store_that_fails_is_no_trials_fault(task, monkeypatch):
    def unreachable(*_):
        raise StoreError("Cannot read an image.")

    monkeypatch.setattr(TrainingRun, "advance", unreachable)
    sweep = Sweep(task, small_definition())
    with pytest.raises(StoreError):
        deque(steps(sweep))
    assert not sweep.ledger.trials
