"""How soon a sweep on cached features ends, against stock Ray Tune and bare Optuna.

    python benchmarks/sweep.py WORKSPACE DATASET [--trials 48] [--epochs N] [--only ARM ...]

Each arm runs in a process of its own, and is timed from that process's start until its workers have gone. No arm reruns
seeds or decouples its winner. Afterwards, untimed, each winner's settings are trained with three seeds and scored on
test rows: the validation score that a winner was chosen by is partly luck. The head reads logits, so that a trial is
one network, which a plain loop can train.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from statistics import fmean
from typing import Any

ARMS = {
    "dcbm": "dcbm, two workers",
    "dcbm-eager": "dcbm, judging from the first epoch",
    "dcbm-one": "dcbm, one worker",
    "tune": "Ray Tune with Optuna",
    "tune-asha": "Ray Tune with Optuna and ASHA",
    "optuna": "Optuna on two cores",
    "optuna-median": "Optuna on two cores, with its median pruner",
}
PARTS = ("label_accuracy", "concept_accuracy", "explicit_accuracy")
TEST_SEEDS = 3


def prepare(options: argparse.Namespace) -> tuple[Any, Any]:
    from dcbm.store.workspace import open_workspace
    from dcbm.training.tasks import prepare_task
    from dcbm.tune.files import load_definition

    train = {"head": "logits", "epochs": options.epochs}
    definition = load_definition(trials=options.trials, seed=options.seed, train=train, selection={"seeds": 1})
    return prepare_task(open_workspace(options.workspace), options.dataset), definition


def measure(arm: str, options: argparse.Namespace) -> dict[str, Any]:
    import torch

    from dcbm.cluster import ray_session
    from dcbm.tune.definition import EarlyStopping
    from dcbm.tune.selection import best

    torch.set_num_threads(1)
    task, definition = prepare(options)
    if arm == "dcbm-eager":
        definition = definition.model_copy(update={"early_stopping": EarlyStopping(first=1 / definition.base.epochs)})
    if arm.startswith("dcbm"):
        outcomes, details = ours(task, definition, workers=1 if arm == "dcbm-one" else 2)
    else:
        import sweep_peers

        problem, details = task.problem(), {}
        _ = problem.train.spread  # cached, so that no trial repeats it
        if arm.startswith("tune"):
            with ray_session(cpus=2):
                outcomes = sweep_peers.stock_tune(problem, definition, stop_early=arm == "tune-asha")
        else:
            outcomes = sweep_peers.bare_optuna(problem, definition, stop_early=arm == "optuna-median", workers=2)
    finished = {n: scores for n, (epoch, scores, _) in enumerate(outcomes) if epoch == definition.base.epochs}
    _, scores, params = outcomes[best(finished, definition.selection)]
    epochs = sum(epoch for epoch, _, _ in outcomes)
    return {"ended": time.time(), "epochs": epochs, "val": scores, "params": params, **details}


def ours(task: Any, definition: Any, workers: int) -> tuple[list[Any], dict[str, float]]:
    from dcbm.cluster import ray_session
    from dcbm.store.workspace import open_workspace
    from dcbm.tune.driver import run_sweeps
    from dcbm.tune.sweep import Sweep

    reports: list[tuple[float, float]] = []  # when each came, and how long its worker had trained since the last

    class Timed(Sweep):
        def _on_trial(self, number: int, rungs: tuple[int, ...], report: Any) -> bool:
            reports.append((time.monotonic(), report.seconds - trained.get(number, 0)))
            trained[number] = report.seconds
            return super()._on_trial(number, rungs, report)

    trained: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as folder, ray_session(cpus=workers):
        sweep = Timed(replace(task, store=open_workspace(folder)), definition)
        run_sweeps([sweep])
    searching = reports[-1][0] - min(at - seconds for at, seconds in reports)
    details = {"searching": searching, "outside_trials": 1 - sum(trained.values()) / (workers * searching)}
    return [(row.epochs, row.scores, row.params) for row in sweep.standings], details


def score_winners(results: dict[str, dict[str, Any]], options: argparse.Namespace) -> None:
    from dcbm.training.run import TrainingRun

    task, definition = prepare(options)
    problem = replace(task.problem(), val=task.rows("test"))  # a run only scores its `val` rows
    for result in results.values():
        scores = []
        for seed in range(options.seed, options.seed + TEST_SEEDS):
            run = TrainingRun(task, definition.config(result["params"], seed), problem)
            run.advance()
            scores.append(run.scores())
        result["test"] = {part: fmean(each[part] for each in scores) for part in PARTS}


def show(results: dict[str, dict[str, Any]]) -> None:
    base = results.get("dcbm")
    print(f"{'':44} seconds  ratio  epochs  the winner's label, concept and explicit accuracy: validation | test")
    for arm, result in results.items():
        ratio = f"{result['seconds'] / base['seconds']:5.2f}" if base else "    -"
        shares = " |".join("".join(f"{result[split][part]:8.2%}" for part in PARTS) for split in ("val", "test"))
        print(f"{ARMS[arm]:44} {result['seconds']:7.1f}  {ratio}  {result['epochs']:6}{shares}")
    if base:
        print(f"Start-up and shutdown: {base['seconds'] - base['searching']:.1f} s.")
        print(f"After start-up, the workers spent {base['outside_trials']:.1%} of their time outside trials.")
    if base and (one := results.get("dcbm-one")):
        rates = [result["epochs"] / result["searching"] for result in (base, one)]
        print(f"After start-up, two workers train {rates[0] / rates[1]:.2f} times as many epochs a second as one.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--measure", choices=ARMS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options)))
        return
    results = {}
    for arm in options.only:
        began = time.time()
        printed = subprocess.check_output([sys.executable, *sys.argv, "--measure", arm], text=True)
        results[arm] = json.loads(printed.splitlines()[-1])
        results[arm]["seconds"] = results[arm].pop("ended") - began
        print(f"{ARMS[arm]}: {results[arm]['seconds']:.1f} s, won by {results[arm]['params']}", file=sys.stderr)
    score_winners(results, options)
    show(results)


if __name__ == "__main__":
    main()
