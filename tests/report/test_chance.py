"""What the report says of errors above the level, where there are many classes to stand out by chance."""

from types import SimpleNamespace

import numpy as np

from dcbm.common.uncertainty import share_interval
from dcbm.report.decision_rule import about_error_level

CASES = 60
INTERVALS = [share_interval(np.arange(CASES) < wrong, np.arange(CASES)) for wrong in range(CASES)]


def said_of(errors):
    first = SimpleNamespace(errors_by_class={str(at): wrong / CASES for at, wrong in enumerate(errors)})
    scores = SimpleNamespace(
        abstention=SimpleNamespace(error_level=0.1, first=first, corrected=None),
        classes=[SimpleNamespace(name=name, cases=CASES) for name in first.errors_by_class],
        intervals={f"wrong_answers:{at}": INTERVALS[wrong] for at, wrong in enumerate(errors)},
    )
    return " ".join(about_error_level(scores))


def test_200_classes_that_keep_the_level_are_seldom_said_to_break_it_and_one_that_does_is():
    draws = np.random.default_rng(0).binomial(CASES, 0.1, (100, 200))
    assert sum("which is more than chance" in said_of(errors) for errors in draws) <= 5
    assert "and 1 by more than chance" in said_of([24, *draws[0]])
    assert "which is more than chance" in said_of([12, 6])
    assert "may be chance in one of 200 classes" in said_of([12, *[6] * 199])
