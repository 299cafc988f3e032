"""Draws with a known truth, on which intervals, thresholds and abstention must keep their word."""

import numpy as np
import torch
from scipy.special import ndtr

from dcbm.common.uncertainty import auroc_interval, balanced_interval, ratios_interval, share_interval
from dcbm.method.core.thresholds import Recalls, decide, exclusion_cutoffs, exclusion_scores, recall_thresholds

_TIE = 0.8  # how alike the images of one subject are, as a correlation of their scores


def interval_coverage(subjects, separation, runs, views=3):
    """How often each 95% interval holds the truth. A third of the subjects are ill, and score `separation` higher."""
    random, accuracy = np.random.default_rng(subjects), ndtr(separation / 2)
    truths = dict.fromkeys(["accuracy", "recall", "balanced", "concepts"], accuracy)
    truths["auroc"] = ndtr(separation / 2**0.5)
    held = {name: [] for name in truths}
    for _ in range(runs):
        owners = np.repeat(np.arange(subjects), random.integers(1, views + 1, subjects))
        ill = owners % 3 == 0
        noise = _TIE**0.5 * random.normal(size=(subjects, 4))[owners]
        noise += (1 - _TIE) ** 0.5 * random.normal(size=noise.shape)
        scores, labels = noise[:, 0] + separation * (ill - 0.5), ill.astype(int)
        right, known = (scores > 0) == ill, random.random((len(owners), 3)) < 0.8
        seen = (noise[:, 1:] < separation / 2) & known
        intervals = {
            "accuracy": share_interval(right, owners),
            "recall": share_interval(right[ill], owners[ill]),
            "balanced": balanced_interval(right, labels, owners),
            "concepts": ratios_interval(seen.astype(float), known.astype(float), np.ones(3), owners),
            "auroc": auroc_interval(np.stack([-scores, scores], 1), labels, owners),
        }
        for name, (low, high) in intervals.items():
            held[name].append(low <= truths[name] <= high)
    return {name: np.mean(flags) for name, flags in held.items()}


def true_recalls(cases, recall, confidence, runs):
    """For each draw of so many held-out cases, the recall that their threshold gives on all new cases."""
    scores = torch.randn(runs, cases, generator=torch.Generator().manual_seed(cases), dtype=torch.float64) - 1
    labels, weights, recalls = torch.ones(cases, dtype=torch.long), torch.ones(cases), []
    required, usual = Recalls({1: recall}, confidence), torch.full((2,), torch.inf, dtype=torch.float64)
    for own in scores.sigmoid():
        thresholds = recall_thresholds(torch.stack([1 - own, own], 1), labels, weights, required, usual)
        recalls.append(1 - ndtr(thresholds[1].clamp(max=0.5).logit().item() + 1))
    return np.array(recalls)


def abstention(cases, error_level, runs):
    """Each class's share of wrong answers on new rows, the same without abstaining, and the share handed over."""
    random, totals = torch.Generator().manual_seed(0), torch.zeros(2 * len(cases) + 1)

    def draw(counts):
        labels = torch.repeat_interleave(torch.tensor(counts))
        signal = 1.5 * torch.eye(len(cases))[labels]
        logits = 3 * (signal + torch.randn(signal.shape, generator=random)) + torch.tensor(cases).log()  # overconfident
        probabilities = logits.softmax(1)
        return probabilities, decide(probabilities, torch.full((len(cases),), torch.inf)), labels

    for _ in range(runs):
        held_out = draw(cases)
        cutoffs = exclusion_cutoffs(
            exclusion_scores(*held_out), held_out[2], torch.ones(sum(cases)), len(cases), error_level
        )
        probabilities, decided, labels = draw([300] * len(cases))
        abstains = (probabilities >= cutoffs).scatter(1, decided[:, None], True).sum(1) > 1
        wrong = torch.stack([(decided != labels) & ~abstains, decided != labels]).view(-1, 300).float().mean(1)
        totals += torch.cat([wrong, abstains.float().mean()[None]])
    *errors, handed_over = (totals / runs).tolist()
    return errors[: len(cases)], errors[len(cases) :], handed_over
