import numpy as np
import pytest

from dcbm.serve.monitoring.drift import WINDOW, DriftWindow
from dcbm.serve.monitoring.recorder import Baseline


def window_after(classes, images, drawn_from, concept_rates):
    """The baseline has equally common classes, and 112 concepts that are each true 30% of the time."""
    random = np.random.default_rng(0)
    labels, concepts = [str(label) for label in range(classes)], map(str, range(112))
    window = DriftWindow(Baseline(dict.fromkeys(labels, 1 / classes), dict.fromkeys(concepts, 0.3), {}, None))
    for _ in range(images):
        window.add(labels[random.integers(drawn_from)], (random.random(112) < concept_rates).tobytes())
    return window


@pytest.mark.parametrize("classes", [2, 20, 200])
@pytest.mark.parametrize("images", [100, WINDOW])
def test_chance_is_not_drift(classes, images):
    window = window_after(classes, images, classes, 0.3)
    assert max(window.label_drift(), window.concept_drift()) < 0.1


@pytest.mark.parametrize("classes", [2, 20, 200])
def test_losing_half_of_the_classes_is_drift(classes):
    assert 0.2 < window_after(classes, WINDOW, classes // 2, 0.3).label_drift() < 0.5


def test_one_concept_among_many_is_seen():
    window = window_after(2, WINDOW, 2, np.array([0.8] + [0.3] * 111))
    assert window.concept_drift() == pytest.approx(0.5 - 3 * (0.3 * 0.7 / WINDOW) ** 0.5, abs=0.05)


def test_old_images_are_forgotten():
    window = window_after(2, WINDOW, 1, 1.0)
    for index in range(WINDOW):
        window.add(str(index % 2), bytes([index % 10 < 3] * 112))
    assert (len(window), window.label_drift(), window.concept_drift()) == (WINDOW, 0, 0)
