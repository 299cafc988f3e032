"""Does a GPU give the CPU's answers, and how many trials does it train in an hour? It needs only torch.

    PYTHONPATH=. python benchmarks/gpu.py [--device cuda] [--members 32] [--rows 3000]

The features are generated, in the sizes of the birds benchmark. A trial is the default model on five folds.
"""

import argparse
import copy
import sys
import time
from dataclasses import replace

import torch

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import device_name, gpu_problem, seeded
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.stack import train_together
from dcbm.method.core.trainer import Trainer
from dcbm.method.families import FAMILIES, configure, family_of

MAX_DIFFERENCE, MAX_ACCURACY_GAP = 1e-3, 0.05
KINDS = [*((method, family.head) for method, family in FAMILIES.items()), ("dcbm", "logits")]


def generated(rows: int, width: int, concepts: int, classes: int, folds: int = 0) -> TrainingData:
    with seeded(0):
        labels = torch.arange(rows) % classes
        values = (torch.rand(classes, concepts) < 0.3)[labels] ^ (torch.rand(rows, concepts) < 0.05)
        features = values.float() @ torch.randn(concepts, width) + 3 * torch.randn(rows, width)
    every, names = (
        Rows(features, labels, values.to(torch.int8)),
        [list(map(str, range(n))) for n in (classes, concepts)],
    )
    if folds:
        every = replace(every, folds=torch.arange(rows) // classes % folds)
        return TrainingData(every, every, *names, [])
    return TrainingData(every[: rows * 2 // 3], every[rows * 2 // 3 :], *names, [])


def config_of(method: str, head: str, **settings: float) -> TrainConfig:
    return configure({"method": method, "head": head, **settings})


def members(data: TrainingData, config: TrainConfig) -> list[Trainer]:
    return [Trainer(family_of(config), own, config.of_member(number)) for number, own in enumerate(data.members)]


def fitted(data: TrainingData, config: TrainConfig) -> FittedModel:
    family, trainers = family_of(config), members(data, config)
    train_together(trainers, config.epochs)
    if family.has_second_stage:
        with torch.no_grad():
            family.fit_second_stage(trainers[0].network.eval(), data)
    return family.finish([[trainer.network for trainer in trainers]], data, config)


def check(method: str, head: str, device: torch.device) -> bool:
    """A device draws other random numbers, so its training need only be as good. Its answers must be the same."""
    config, data = config_of(method, head, epochs=10, hidden_dim=64), generated(1500, 96, 12, 6)
    data = data if family_of(config).uses_concepts else data.without_concepts()
    away, val = fitted(data.to(device), config), data.val
    copied = copy.deepcopy(away).cpu()
    difference = 0.0
    for told in (None, val.concepts) if data.concepts else (None,):
        there = away.predict(val.features.to(device), None if told is None else told.to(device)).logits.softmax(1)
        difference = max(difference, (there.cpu() - copied.predict(val.features, told).logits.softmax(1)).abs().max())
    own, home = (
        (model.predict(val.features).labels == val.labels).double().mean() for model in (copied, fitted(data, config))
    )
    passed = bool(difference < MAX_DIFFERENCE and abs(own - home) < MAX_ACCURACY_GAP)
    print(
        f"{method:20} {head:7} {difference:10.1e} {own:9.1%} {home:9.1%}  {'ok' if passed else 'DIFFERS'}", flush=True
    )
    return passed


def trials_an_hour(data: TrainingData, trials: int, epochs: int | None = None) -> float:
    """Building each trial's networks is timed too."""
    configs = [
        config_of("dcbm", "values", alpha=0.2 + n / 8, learning_rate=1e-3 + 2e-4 * n, implicit_dim=32 << n % 4)
        for n in range(trials)
    ]
    began = time.perf_counter()
    trainers = [trainer for config in configs for trainer in members(data, config)]
    train_together(trainers, epochs or configs[0].epochs)
    trainers[-1].network.explicit_head.weight.sum().item()  # waits for the device
    return 3600 * trials / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--members", type=int, default=32, help="trials that train at once")
    parser.add_argument("--rows", type=int, default=3000)
    given = parser.parse_args()
    if given.device.type == "cuda" and (problem := gpu_problem(given.device.index or 0)):
        sys.exit(problem)
    print(f"On {device_name(given.device)}, with torch {torch.__version__}.")
    print(f"{'':28} {'difference':>10} {'accuracy':>9} {'on a CPU':>9}")
    passed = [check(method, head, given.device) for method, head in KINDS]
    data = generated(given.rows, 1920, 112, 100, folds=5).to(given.device)
    trials_an_hour(data, 1, epochs=1)  # what all trials share, and the device's warm-up
    alone, together = trials_an_hour(data, 1), trials_an_hour(data, given.members)
    print(f"Trials an hour: {alone:,.0f} one at a time, {together:,.0f} with {given.members} at once.")
    print(f"That is {together / alone:.1f} times as many.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
