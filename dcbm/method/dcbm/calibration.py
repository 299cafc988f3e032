"""Making the default model's probabilities come true on held-out rows: the label's, and each attribute's on its own."""

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.logistic import minimise

# The standard deviations of Gaussian priors, which keep a few rows from moving anything far.
_SHARED_SPREAD = 2.0  # of a log slope that all share
_OWN_SPREAD = 0.7  # of an attribute's log slope, around that
_BIAS_SPREAD = 2.0
_RULED_OUT = -60.0


@torch.enable_grad()
def fit_label(logits: Tensor, base_logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The temperature of what `logits` add to the classes' base rates, and the weight of more of those rates."""
    added, base = (logits - base_logits).double(), base_logits.double()
    free = added.new_zeros(2, requires_grad=True)
    doubt = 1 / (len(labels) + 2)  # Platt's smoothing: a few rows that are all right are no proof of certainty

    def loss() -> Tensor:
        calibrated = (1 + free[1]) * base + free[0].exp() * added
        errors = functional.cross_entropy(calibrated, labels, reduction="sum", label_smoothing=doubt)
        return errors + ((free[0] / _SHARED_SPREAD) ** 2 + (free[1] / _BIAS_SPREAD) ** 2) / 2

    minimise([free], loss)
    return (-free[0]).exp().detach().float(), free[1].detach().float()


@torch.enable_grad()
def fit_attributes(
    evidence: Tensor, pushes: Tensor, concepts: Tensor, attributes: Attributes
) -> tuple[Tensor, Tensor, Tensor]:
    """Temperatures, slopes and biases, [concepts], for the logits (slope * evidence + pushes) / temperature + bias.

    `pushes` are what each row's true label adds. Training weighs the image against the label for noisy rows, so an
    attribute that goes little with the label needs much more of the image than one that goes with it.
    """
    allowed, is_value = attributes.allowed(concepts), attributes.is_value
    known = (allowed != is_value).any(1) & allowed.any(1)
    doubt = 1 / (known.sum(1, keepdim=True) + 2)
    # Slopes turn about the means. Otherwise a rare value's steeper slope would need a bias that its prior forbids.
    parts = torch.stack([evidence, pushes])
    means = parts.mean(1)
    parts = parts - means[:, None]
    shared, own = (evidence.new_zeros(2, count, requires_grad=True) for count in (1, attributes.count))
    bias = evidence.new_zeros(evidence.shape[1], requires_grad=True)

    def slopes() -> Tensor:
        """[2, concepts]: the evidence's, and the label's."""
        return attributes.spread((shared + own).clamp(-6, 4).exp())

    def log_shares(logits: Tensor) -> Tensor:
        return attributes.by_value(logits).log_softmax(1).masked_fill(~is_value, 0)

    def loss() -> Tensor:
        of_image, of_label = slopes()[:, None] * parts
        seen = of_image + means.sum(0) + bias
        likelihood = log_shares(seen + of_label).masked_fill(~allowed, _RULED_OUT).logsumexp(1)
        # Only the image's part is smoothed. Otherwise an attribute that is never misread would lose its tie to the
        # label, and an expert's answer on it would no longer count.
        smoothed = (1 - doubt) * likelihood + doubt * log_shares(seen).sum(1) / is_value.sum(1)
        spreads = (shared, _SHARED_SPREAD), (own, _OWN_SPREAD), (bias, _BIAS_SPREAD)
        return sum((free / spread).square().sum() for free, spread in spreads) / 2 - (smoothed * known).sum()

    minimise([shared, own, bias], loss)
    with torch.no_grad():
        of_image, of_label = slopes()
        return 1 / of_label, of_image / of_label, bias + ((1 - slopes()) * means).sum(0)
