"""What a sweep says that it gained, on simulated answers whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.family import Judged
from dcbm.method.core.rows import UNKNOWN, Rows
from dcbm.tune.definition import Selection
from dcbm.tune.gain import TrialAnswers, estimate_gain
from dcbm.tune.selection import explanation

ATTRIBUTES = Attributes(3, [])


def judged(labels, subjects, margins, concepts, verdicts, corrected=None):
    logits = torch.tensor(np.stack([0 * margins, margins], 1))
    answer = SimpleNamespace(logits=logits, labels=logits.argmax(1), verdicts=torch.tensor(verdicts), explanation=None)
    rows = Rows(None, torch.tensor(labels), torch.tensor(concepts, dtype=torch.int8))
    return Judged(rows, torch.tensor(subjects), answer, ATTRIBUTES, corrected)


def simulated(seed, metric="label_accuracy", *, skills=(0,) * 24, concept_skills=None, cases=200, images=1, share=0.5):
    """Each trial's answers. A subject's images share their label and their luck, and trials share half of theirs."""
    random, subjects = np.random.default_rng(seed), np.arange(cases).repeat(images)
    labels = (np.arange(cases) < share * cases).astype(int)[subjects]
    concepts, shared = random.integers(2, size=(cases, 3))[subjects], random.normal(size=cases)
    answers = {}
    for trial, (skill, concept_skill) in enumerate(zip(skills, concept_skills or [0] * len(skills), strict=True), 1):
        margins = ((shared + random.normal(size=cases)) / 2**0.5)[subjects] + skill * (2 * labels - 1)
        verdicts = random.normal(size=(cases, 3))[subjects] + concept_skill * (2 * concepts - 1) > 0
        answers[trial] = TrialAnswers.of([judged(labels, subjects, margins, concepts, verdicts)], metric)
    return answers


def plain_score(answers):
    return sum(answers.label) / sum(answers.rows)


@pytest.mark.parametrize("metric", ["label_accuracy", "balanced_accuracy", "auroc"])
def test_the_answers_add_up_to_the_trials_own_scores(metric):
    random = np.random.default_rng(0)
    labels, concepts = (random.random(90) < 0.2).astype(int), random.integers(UNKNOWN, 2, (90, 3))
    concepts[:, 2] = UNKNOWN
    corrected = torch.tensor(random.integers(2, size=90))
    one = judged(
        labels, np.arange(90) // 4, random.normal(labels).round(), concepts, random.random((90, 3)) < 0.5, corrected
    )
    answers, scores = TrialAnswers.of([one], metric), one.scores()
    assert len(answers.rows) == 23
    assert plain_score(answers) == pytest.approx(scores[metric], abs=1e-5)
    assert sum(answers.concepts) / 90 == pytest.approx(explanation(scores), abs=1e-5)


@pytest.mark.parametrize(
    ("metric", "data"),
    [
        ("label_accuracy", {"cases": 40, "images": 8}),
        ("balanced_accuracy", {"share": 0.04}),
        ("auroc", {"share": 0.04}),
    ],
    ids=["many images of a patient", "a rare class", "a rare class by AUROC"],
)
def test_on_noise_the_interval_holds_chance_and_trial_1_is_kept(metric, data):
    sweeps = [simulated(seed, metric, skills=[0] * 12, **data) for seed in range(30)]
    assert np.mean([max(map(plain_score, answers.values())) for answers in sweeps]) > 0.57
    gains = [estimate_gain(answers, Selection(metric=metric), False) for answers in sweeps]
    assert np.mean([gain.score.low <= 0.5 <= gain.score.high for gain in gains]) >= 0.9
    assert np.mean([gain.score.value for gain in gains]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([gain.is_clear for gain in gains]) <= 0.1


def test_a_real_gain_on_the_label_or_on_the_concepts_stands():
    gain = estimate_gain(simulated(0, skills=[0.5] * 5 + [1.3], cases=600), Selection(), True)
    assert gain.label.low < 0.903 - 0.691 < gain.label.high
    assert gain.score.low < 0.903 < gain.score.high
    assert (gain.is_clear, gain.kept_first) == (True, False)
    gain = estimate_gain(simulated(0, skills=[9] * 3, concept_skills=[0.5, 0.5, 1.3]), Selection(), True)
    assert (gain.label.high, gain.concepts.low > 0, gain.kept_first) == (0, True, False)
    assert gain.score.low < 0.99 < gain.score.value == 1


def test_a_kept_trial_1_has_its_own_score():
    answers = simulated(0)
    gain = estimate_gain(answers, Selection(), True)
    assert gain.kept_first
    assert gain.score.value == pytest.approx(plain_score(answers[1]), abs=1e-5)


def test_nothing_is_claimed_without_trial_1_or_on_few_or_unequal_subjects():
    answers = simulated(0, skills=[0, 0])
    assert estimate_gain({2: answers[2]}, Selection(), True) is None
    assert estimate_gain(simulated(0, cases=6, images=50), Selection(), True) is None
    assert estimate_gain(answers | {3: simulated(0, skills=[0], cases=50)[1]}, Selection(), True) is None


def test_many_subjects_are_stored_in_a_bounded_number_of_groups():
    assert len(simulated(0, skills=[0], cases=5000)[1].rows) == 2000
