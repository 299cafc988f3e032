"""Whether a sweep on noise admits it: each row gets another row's features, so every model's true AUROC is one half.

    PYTHONPATH=tests python benchmarks/sweep_noise.py WORKSPACE DATASET [--sweeps 20]

These are whole sweeps of 24 cross-fitted trials with early stopping, of a small model and without Ray.
"""

import argparse
import tempfile
from collections import deque
from dataclasses import replace
from statistics import fmean

import numpy as np
from support.sweeps import steps

from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task
from dcbm.tune.files import load_definition
from dcbm.tune.sweep import Sweep

SMALL = {"hidden_dim": 0, "components": 64, "reading": "output"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--sweeps", type=int, default=20)
    options = parser.parse_args()
    task = prepare_task(open_workspace(options.workspace), options.dataset, config=load_definition(train=SMALL).base)
    bests, gains = [], []
    for seed in range(options.sweeps):
        with tempfile.TemporaryDirectory() as folder:
            noise = replace(
                task, store=open_workspace(folder), features=np.random.default_rng(seed).permutation(task.features)
            )
            sweep = Sweep(noise, load_definition(seed=seed, train=SMALL, selection={"metric": "auroc"}))
            deque(steps(sweep))
        bests.append(max(row.scores["auroc"] for row in sweep.standings if row.rank))
        gains.append(gain := sweep.gain)
        print(
            f"best {bests[-1]:.3f}, reported {gain.score.value:.3f} ({gain.score.low:.3f} to {gain.score.high:.3f})",
            flush=True,
        )
    reported, holding = [gain.score.value for gain in gains], [g.score.low <= 0.5 <= g.score.high for g in gains]
    print(f"The best trial scores {fmean(bests):.3f} on average, and {fmean(reported):.3f} is reported.")
    print(f"Of {len(gains)} intervals, {sum(holding)} hold one half.")
    print(f"Trial 1 is kept in {sum(gain.kept_first for gain in gains)} sweeps.")


if __name__ == "__main__":
    main()
