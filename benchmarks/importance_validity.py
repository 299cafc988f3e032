"""Error rates and power of the betting tests, over independent datasets whose truth is known.

python benchmarks/importance_validity.py [--runs 500] [--power-runs 100]

The predictor is sigmoid(b1 Z1 + Z2 Z3 + Z3). Each run draws 1,000 new rows and plays one shuffle.
"""

import argparse
import logging
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.truths import CASES, false_discovery_rate, rejection_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--power-runs", type=int, default=100)
    parser.add_argument("--tests", nargs="+", default=["global", "conditional", "local"])
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for test, sampler in [case for case in CASES if case[0] in options.tests]:
        print(f"{test} test, {sampler} sampler", flush=True)
        print(f"  true null rejected: {rejection_rate(test, sampler, 0, options.runs):.3f}", flush=True)
        for effect in (0.1, 1, 2, 4):
            print(f"  power at b1 = {effect}: {rejection_rate(test, sampler, effect, options.power_runs):.3f}")
        rate, found, failed = false_discovery_rate(test, sampler, options.runs)
        print(f"  false discovery rate: {rate:.3f}; Z1 found: {found:.3f}; self-check failed: {failed:.3f}", flush=True)


if __name__ == "__main__":
    main()
