"""The blocked betting tests against a plain loop, and their memory as the rows grow.

python benchmarks/importance_speed.py
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import dcbm

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.betting import conditional_loop, gaussian_scores, global_loop, local_loop, sigmoid_model

from dcbm.importance.cskit import ConditionalWitness
from dcbm.importance.evidence import log_wealth
from dcbm.importance.kernels import Scale
from dcbm.importance.skit import Witness
from dcbm.importance.xskit import two_sample_payoffs

ROWS, CONCEPTS, SHUFFLES, LOOPED_GAMES = 1000, 16, 25, 10


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def speed() -> None:
    rng = np.random.default_rng(0)
    raw = gaussian_scores(rng, ROWS, spare=CONCEPTS - 3)
    outcome, scores = (Scale.of(values)(values) for values in (sigmoid_model(1, 1)(raw)[:, 0], raw))
    orders = np.stack([rng.permutation(ROWS) for _ in range(SHUFFLES)])
    redrawn = rng.permutation(scores)
    real, null = rng.normal(scale=scores.std(), size=(2, SHUFFLES, CONCEPTS, ROWS))
    outcomes = np.repeat(outcome[None, :, None], CONCEPTS, axis=2)

    def global_payoffs() -> np.ndarray:
        witness = Witness(outcome, scores)
        return np.hstack([witness.payoffs(order) for order in orders])

    def conditional_payoffs() -> np.ndarray:
        witness = ConditionalWitness(scores, scores, np.arange(CONCEPTS))
        return witness.payoffs(outcomes, redrawn, orders).reshape(ROWS - 1, -1)

    contests = {
        "global": (global_payoffs, lambda: global_loop(outcome, scores[:, 0])),
        "conditional": (
            conditional_payoffs,
            lambda: conditional_loop(outcome, scores[:, 0], redrawn[:, 0], scores[:, 1:]),
        ),
        "local": (
            lambda: np.hstack(list(map(two_sample_payoffs, real, null))),
            lambda: local_loop(real[0, 0], null[0, 0]),
        ),
    }
    print(f"Milliseconds a game at {ROWS:,} rows, for {CONCEPTS} concepts and {SHUFFLES} shuffles at once")
    for test, (payoffs, loop) in contests.items():
        blocked = seconds(lambda payoffs=payoffs: log_wealth(payoffs()), 5) / (CONCEPTS * SHUFFLES)
        plain = seconds(loop, LOOPED_GAMES)
        print(f"{test}: loop {1000 * plain:.1f}, blocked {1000 * blocked:.3f}, {plain / blocked:.0f} times faster")


def memory() -> None:
    print("Peak megabytes allocated, for 4 concepts and 2 shuffles")
    for test in ("global", "conditional"):
        for rows in (5_000, 20_000):
            scores = gaussian_scores(np.random.default_rng(0), rows, spare=1)
            tracemalloc.start()
            dcbm.concept_importance(sigmoid_model(1, 1)(scores), scores=scores, test=test, shuffles=2, rounds=rows)
            print(f"{test}, {rows:,} rows: {tracemalloc.get_traced_memory()[1] / 1e6:.0f}", flush=True)
            tracemalloc.stop()


if __name__ == "__main__":
    speed()
    memory()
