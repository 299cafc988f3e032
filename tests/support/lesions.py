"""A simulated clinic, in which the default model's promises are hard to keep, and the interviews that test them."""

from dataclasses import dataclass, replace

import torch

from dcbm.method.core.calibration import reliability
from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.devices import seeded
from dcbm.method.core.questions import interview
from dcbm.method.core.rows import UNKNOWN, Rows, TrainingData
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

SIGNS = 4
OBVIOUS, IMAGES = 0.1, 30  # with uneven subjects: the share of melanoma patients who are obvious, and their images
RECALL = {"min_recall": {"melanoma": 0.9}}

SETTINGS = {"hidden_dim": 0, "implicit_dim": 4, "components": 0}


@dataclass(frozen=True)
class Clinic:
    patients: int = 300
    melanomas: float = 0.25
    lacking: float = 0.28  # the share of melanomas that show the signs no more often than a mole does
    uneven: bool = False

    def draw(self, patients, images):
        """Rows, and each one's patient. An image shows each sign and one other trait of melanomas, through noise."""
        ill = torch.rand(patients) < self.melanomas
        obvious = ill & (torch.rand(patients) < OBVIOUS * self.uneven)
        typical = ill & (torch.rand(patients) > self.lacking) | obvious
        signs = torch.rand(patients, SIGNS) < torch.where(typical, 0.8, 0.1)[:, None]
        shown = torch.cat([1.0 * signs, 1.5 * ill[:, None]], 1) * (1 + 1.5 * obvious[:, None])
        owners = torch.arange(patients).repeat_interleave(torch.where(obvious, images, 1))
        features = shown[owners] + torch.randn(len(owners), SIGNS + 1)
        return Rows(features, ill[owners].long(), signs[owners].to(torch.int8)), owners

    def data(self, seed, folds=0):
        with seeded(seed):
            rows, owners = self.draw(self.patients, IMAGES)
        if folds:  # as the product cuts them: by patient, with each class spread evenly
            places = (rows.labels * self.patients + owners).unique(return_inverse=True)[1]
            rows = replace(rows, folds=places % folds)
        return TrainingData(rows, rows, ["mole", "melanoma"], list("abcd"), [], val_subjects=owners)

    def new_patients(self, count):
        """One image of each, so that each counts once."""
        with seeded(2**31):
            return self.draw(count, 1)[0]

    def trained(self, seed, folds=5, **settings):
        """A cross-fitted model, and the rows that it was trained on."""
        data = self.data(seed, folds)
        run = TrainingRun(None, train_config(SETTINGS | settings | {"seed": seed}), data)
        run.advance()
        return run.fitted(), data


def require(model, data, **requirements):
    set_decisions(model, data, train_config(SETTINGS | requirements))


def moments(model, rows):
    """The first answer, then each point of some interviews with an expert who is always right, the last complete.

    The expert fixes only what the model got wrong, or answers in a random or the suggested order.
    """
    encoding = model.encode(rows.features)
    first = model.answer(encoding)
    answers = [first, model.answer(encoding, rows.concepts.masked_fill(first.verdicts == rows.concepts, UNKNOWN))]
    with seeded(0):
        for policy in ("random", model.choices.policy):
            answers += [answer for asked, _, answer in interview(model, encoding, rows.concepts, policy) if asked]
    return answers


def recalls(answers, rows):
    """[moments, classes]"""
    return _by_class(torch.stack([answer.labels == rows.labels for answer in answers]), rows)


def wrong_answers(model, answers, rows):
    """[moments, classes]: the share that is answered, and wrongly. `answers` are those of `moments`."""
    familiar, flags = torch.zeros(len(rows), dtype=torch.bool), []
    misread = (answers[0].verdicts != rows.concepts).any(1)
    for moment, answer in enumerate(answers):
        corrected = misread if moment == 1 else torch.full_like(misread, moment > 0)
        at_first, later = (model.candidates(answer, familiar, corrected=each).sum(1) for each in (False, True))
        flags.append((torch.where(corrected, later, at_first) == 1) & (answer.labels != rows.labels))
    return _by_class(torch.stack(flags), rows)


def chances(answers):
    """[moments, rows]: the probability of melanoma.

    It leaves out the expert who only fixes mistakes, whose silence says something that the model is not told.
    """
    return torch.stack([answer.logits.softmax(1)[:, 1] for answer in (answers[0], *answers[2:])])


def calibration_error(said, truth):
    """The mean gap between a probability and how often it comes true, over five bins."""
    return sum(abs(part.confidence - part.frequency) * part.count for part in reliability(said, truth, 5)) / len(said)


def _by_class(flags, rows):
    return torch.stack([flags[:, rows.labels == label].double().mean(1) for label in range(2)], 1)
