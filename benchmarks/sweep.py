"""How soon a sweep of the default model ends on cached features, against bare Optuna and stock Ray Tune.

    python benchmarks/sweep.py WORKSPACE DATASET [--trials 24] [--seed 0] [--only ARM ...]

Each arm runs in a process of its own, on two cores, and is timed from that process's start to its end. No arm finishes
its winner. Afterwards, untimed, each winner's settings are trained with new seeds and scored on test rows, since the
score that a winner was chosen by is partly luck.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from statistics import fmean
from typing import Any

from processor_time import measured

ARMS = {
    "dcbm": "dcbm",
    "optuna-median": "Optuna with its median pruner",
    "optuna": "Optuna",
    "tune-asha": "Ray Tune with Optuna and ASHA",
    "tune": "Ray Tune with Optuna",
}
PARTS = ("label_accuracy", "auroc", "concept_accuracy")
WORKERS = 2


def prepare(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    from dcbm.store.workspace import open_workspace
    from dcbm.training.tasks import cross_fit_folds, prepare_task
    from dcbm.tune.files import load_definition

    definition = load_definition(trials=options.trials, seed=options.seed, selection={"seeds": 1})
    task = prepare_task(open_workspace(options.workspace), options.dataset)
    return task, definition, cross_fit_folds(task.dataset, definition.base)


def measure(arm: str, options: argparse.Namespace) -> dict[str, Any]:
    import torch

    torch.set_num_threads(1)
    task, definition, folds = prepare(options)
    outcomes = ours(task, definition) if arm == "dcbm" else theirs(arm, task.problem(folds), definition)
    _, scores, params = outcomes[0]
    return {"epochs": sum(epoch for epoch, _, _ in outcomes), "held_out": scores, "params": params}


def ours(task: Any, definition: Any) -> list[Any]:
    """Each trial's last epoch, scores and settings, the winner first."""
    from dcbm.cluster import ray_session
    from dcbm.store.workspace import open_workspace
    from dcbm.tune.driver import run_sweeps
    from dcbm.tune.sweep import Sweep

    with tempfile.TemporaryDirectory() as folder, ray_session(cpus=WORKERS):
        run_sweeps([sweep := Sweep(replace(task, store=open_workspace(folder)), definition)])
    return [(row.epochs, row.scores, row.params) for row in sweep.standings]


def theirs(arm: str, problem: Any, definition: Any) -> list[Any]:
    import sweep_peers

    from dcbm.cluster import ray_session
    from dcbm.training.run import TrainingRun
    from dcbm.tune.selection import best

    TrainingRun(None, definition.base, problem)  # scales the features, so that no trial repeats it
    if arm.startswith("tune"):
        with ray_session(cpus=WORKERS):
            outcomes = sweep_peers.stock_tune(problem, definition, stop_early=arm == "tune-asha")
    else:
        outcomes = sweep_peers.bare_optuna(problem, definition, stop_early=arm == "optuna-median", workers=WORKERS)
    finished = {n: scores for n, (epoch, scores, _) in enumerate(outcomes) if epoch == definition.base.epochs}
    return [outcomes.pop(best(finished, definition.selection)), *outcomes]


def score_winners(results: dict[str, dict[str, Any]], options: argparse.Namespace) -> None:
    from dcbm.method.core.metrics import score
    from dcbm.training.run import TrainingRun

    task, definition, folds = prepare(options)
    problem, test = task.problem(folds), task.rows("test")
    for result in results.values():
        scores = []
        for seed in range(options.seed + 1, options.seed + 1 + options.test_seeds):
            run = TrainingRun(task, definition.config(result["params"], seed), problem)
            run.advance()
            model = run.fitted()
            scores.append(vars(score(test, model.predict(test.features), model.attributes)))
        result["test"] = {part: fmean(each[part] for each in scores) for part in PARTS}


def show(results: dict[str, dict[str, Any]]) -> None:
    base = next(iter(results.values()))
    print(f"{'':30} seconds  ratio  processor  ratio  epochs  the winner's {', '.join(PARTS)}: held out | test")
    for arm, result in results.items():
        times = "  ".join(
            f"{result[key]:8.1f}  {result[key] / base[key]:5.2f}" for key in ("seconds", "processor_seconds")
        )
        shares = " |".join("".join(f"{result[split][part]:8.2%}" for part in PARTS) for split in ("held_out", "test"))
        print(f"{ARMS[arm]:30}{times}  {result['epochs']:6}{shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--test-seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ARMS, default=["dcbm", "optuna-median"])
    parser.add_argument("--measure", choices=ARMS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options)))
        return
    results = {}
    for arm in options.only:
        results[arm] = measured("--measure", arm)
        print(f"{ARMS[arm]}: {results[arm]['seconds']:.1f} s, won by {results[arm]['params']}", file=sys.stderr)
    score_winners(results, options)
    show(results)


if __name__ == "__main__":
    main()
