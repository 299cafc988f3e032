"""DCBM beside the CBM and the concept embedding model (CEM) of PyTorch Concepts, on the same features.

pip install pytorch-concepts==1.0.0a7
python benchmarks/peers.py DATASET [--keep-concepts cub-10] [--trials 8] [--workspace DIR]
python benchmarks/peers.py DATASET --speed

Each model gets the same number of trials, and is chosen on validation rows by the same rule. DCBM's are those of
`dcbm compare`, which are reused if they are stored. The peers are not cross-fitted, so neither is DCBM.
"""

import argparse
import sys
import time
from functools import partial
from statistics import median

import numpy as np
import optuna
import torch
from peer_models import PEERS, Peer

import dcbm
from dcbm.cli.common import print_table
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.metrics import accuracy, concept_accuracies, mean
from dcbm.method.core.questions import question_counts
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.report.formats import setting, spread
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, prepare_task
from dcbm.tune.definition import Selection
from dcbm.tune.selection import best, objective

Settings = dict[str, float]

_OURS = TrainConfig()  # as the baselines train: twice the epochs of the model on values, in smaller batches
_SHOWN = (1, 2, 3, 5, 8, 11, 27, 60)
_TIMED_RUNS = 3


def first_guess(kind: str) -> Settings:
    """Our own defaults, and the CEM paper's: embeddings of 16, and true concepts a quarter of the time."""
    shared = {
        name: getattr(_OURS, name) for name in ("alpha", "learning_rate", "weight_decay", "hidden_dim", "dropout")
    }
    return shared | {"p_int": 0.25} | ({"embedding_size": 16} if kind == "CEM" else {})


def suggest(trial: optuna.Trial, kind: str) -> Settings:
    trial.suggest_float("alpha", 0.01, 10, log=True)
    trial.suggest_float("learning_rate", 1e-3, 1e-2, log=True)
    trial.suggest_float("weight_decay", 0.01, 1, log=True)
    trial.suggest_categorical("hidden_dim", [0, _OURS.hidden_dim])
    trial.suggest_float("dropout", 0, 0.6)
    trial.suggest_float("p_int", 0, 0.5)
    if kind == "CEM":
        trial.suggest_categorical("embedding_size", [8, 16])
    return trial.params


def train(kind: str, problem: TrainingData, seed: int, settings: Settings) -> Peer:
    peer = Peer(kind, problem, seed, **settings)
    for _ in range(peer.config.epochs):
        peer.run_epoch()
    return peer


def scores(peer: Peer, rows: Rows) -> dict[str, float | None]:
    logits, concept_logits = peer.predict(rows.features)
    return {
        "label_accuracy": accuracy(logits.argmax(1), rows.labels),
        "concept_accuracy": mean(concept_accuracies(peer.attributes.verdicts(concept_logits), rows.concepts)),
    }


def tune(kind: str, problem: TrainingData, trials: int) -> tuple[Settings, Peer]:
    """As in `dcbm compare`, the first trial is the defaults and the second has no hidden layer."""
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial(first_guess(kind))
    study.enqueue_trial(first_guess(kind) | {"hidden_dim": 0})
    peers, found = [], {}
    for number in range(trials):
        trial = study.ask()
        peers.append(train(kind, problem, 0, suggest(trial, kind)))
        found[number] = scores(peers[-1], problem.val)
        study.tell(trial, objective(found[number], "label_accuracy"))
        print(f"{kind} trial {number + 1}: {setting(trial.params)}: {setting(found[number])}", file=sys.stderr)
    winner = best(found, Selection())
    return study.trials[winner].params, peers[winner]


def peer_curve(peer: Peer, rows: Rows) -> list[float]:
    """Label accuracy as the least certain attributes are replaced by their true values."""
    attributes, (_, concept_logits) = peer.attributes, peer.predict(rows.features)
    probabilities, present = attributes.probabilities(concept_logits), attributes.verdicts(concept_logits)
    doubt = attributes.total(torch.where(present, (1 - probabilities) * ~attributes.grouped, probabilities))
    ranks = attributes.spread(doubt.argsort(1, descending=True).argsort(1))
    told = (torch.where(ranks < count, rows.concepts, probabilities) for count in question_counts(attributes.count))
    return [accuracy(peer.classify(rows.features, values).argmax(1), rows.labels) for values in told]


def measure_peer(kind: str, task: Task, trials: int, seeds: int) -> list[list[float]]:
    """For each seed, the concept accuracy and then the curve."""
    problem, test = task.problem(), task.rows("test")
    settings, first = tune(kind, problem, trials)
    print(f"{kind}: {setting(settings)}")
    peers = [first, *(train(kind, problem, seed, settings) for seed in range(1, seeds))]
    return [[scores(peer, test)["concept_accuracy"], *peer_curve(peer, test)] for peer in peers]


def show_accuracy(task: Task, options: argparse.Namespace) -> None:
    shared = {name: getattr(options, name) for name in ("trials", "seeds", "backbone", "keep_concepts", "workspace")}
    (ours,) = dcbm.compare(options.dataset, methods=[], cross_fit=0, **shared)
    print(f"DCBM: {setting(ours.params)}")
    results = {"DCBM": [[ours.concept_accuracy, *(share for _, share in ours.curve)]]}
    results |= {kind: measure_peer(kind, task, options.trials, options.seeds) for kind in PEERS}
    counts = [questions for questions, _ in ours.curve]
    shown = [place for place, count in enumerate(counts) if count in (0, *_SHOWN, counts[-1])]
    rows = []
    for name, by_seed in results.items():
        concept, *curve = np.transpose(by_seed).tolist()
        rows.append([name, spread(concept), *(spread(curve[place]) for place in shown)])
    headers = ["model", "concept", "label", *(f"after {counts[place]}" for place in shown[1:])]
    print_table(headers, rows, "Test accuracy in percent, as the least certain attributes are corrected")


def show_speed(task: Task) -> None:
    """The models take turns, so that a busy machine slows them alike."""
    problem = task.problem()
    trainings = {
        "DCBM": lambda: TrainingRun(task, train_config({})).advance(),
        "... not cross-fitted": lambda: TrainingRun(task, train_config({"cross_fit": 0}), problem).advance(),
        **{kind: partial(train, kind, problem, 0, first_guess(kind)) for kind in PEERS},
    }
    seconds: dict[str, list[float]] = {name: [] for name in trainings}
    for _ in range(_TIMED_RUNS):
        for name, training in trainings.items():
            began = time.process_time()
            training()
            seconds[name].append(time.process_time() - began)
    rows = [(name, median(own), median(own) / median(seconds["DCBM"])) for name, own in seconds.items()]
    print_table(["model", "seconds", "against DCBM"], rows, "Processor time to train with the defaults, on one thread")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--keep-concepts")
    parser.add_argument("--backbone")
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--speed", action="store_true", help="only time each model's training")
    parser.add_argument("--workspace")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    store, config = open_workspace(options.workspace), train_config({"cross_fit": 0})
    task = prepare_task(store, options.dataset, options.backbone, options.keep_concepts, config=config)
    if (task.dataset.concept_values < 0).any():
        sys.exit("The peers are trained on complete concept labels, and this dataset has blanks.")
    torch.set_num_threads(1)
    if options.speed:
        show_speed(task)
    else:
        show_accuracy(task, options)


if __name__ == "__main__":
    main()
