"""Recall, error level and calibration on new patients, at every point of an interview."""

import pytest
import torch
from support import lesions
from support.lesions import RECALL, Clinic

CLINICS = {
    "even": (Clinic(), {}),
    "uneven": (Clinic(uneven=True), {}),
    "balanced": (Clinic(600, melanomas=0.08), {"balance_classes": True}),
}


class Trial:
    def __init__(self, clinic, settings):
        self.clinic, self.settings, self.new = clinic, settings, clinic.new_patients(3000)
        self.models = [clinic.trained(seed, folds=3, **settings)[0] for seed in range(3)]
        self.answers = [lesions.moments(model, self.new) for model in self.models]

    def over_draws(self, measure, draws, **requirements):
        """The mean of `measure`, when other held-out patients set the thresholds each time."""
        found = []
        for draw in range(draws):
            model = self.models[draw % len(self.models)]
            lesions.require(model, self.clinic.data(100 + draw), **self.settings, **requirements)
            found.append(measure(model, lesions.moments(model, self.new)))
        return torch.stack(found).mean(0)


@pytest.fixture(scope="module", params=CLINICS)
def trial(request):
    return Trial(*CLINICS[request.param])


def test_a_required_recall_holds_and_corrections_still_clear_false_alarms(trial):
    moles, melanomas = trial.over_draws(lambda _, answers: lesions.recalls(answers, trial.new), 24, **RECALL).T
    assert melanomas.min() >= 0.89  # so few draws leave about a point of noise
    assert melanomas[0] < 0.93
    assert moles[-1] > moles[0] + 0.03


def test_without_release_thresholds_corrections_would_break_that_recall():
    trial = Trial(*CLINICS["even"])

    def unheld(model, _):
        model.release_thresholds = model.thresholds.clone()
        return lesions.recalls(lesions.moments(model, trial.new), trial.new)

    assert trial.over_draws(unheld, 9, **RECALL)[-1, 1] < 0.88


def test_the_error_level_holds_for_each_class(trial):
    wrong = trial.over_draws(lambda *each: lesions.wrong_answers(*each, trial.new), 12, error_level=0.1)
    assert 0.05 < wrong.max() <= 0.11


def test_probabilities_come_true(trial):
    said = torch.cat([lesions.chances(answers) for answers in trial.answers], 1)
    truth = trial.new.labels.repeat(len(trial.models))
    assert max(lesions.calibration_error(own, truth) for own in said) < 0.045
    sure = said[0] > 0.6
    assert truth[sure].double().mean() == pytest.approx(said[0, sure].mean().item(), abs=0.1)


@pytest.mark.parametrize("clinic", [Clinic(600, melanomas=0.08), Clinic(uneven=True)], ids=["rare", "uneven"])
def test_balancing_evens_the_recalls_and_changes_no_probability(clinic):
    new = clinic.new_patients(3000)
    plain, balanced = (clinic.trained(0, 3, balance_classes=on)[0].predict(new.features) for on in (False, True))
    assert plain.logits.equal(balanced.logits)
    before, after = lesions.recalls([plain, balanced], new)
    assert after.std() < 0.1 < before.std()
    assert after.mean() > before.mean() + 0.02
