"""The default model's network, and the loss that trains it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.draws import uniform
from dcbm.method.core.losses import combine, js_divergence, label_loss
from dcbm.method.core.network import Network
from dcbm.method.core.objective import Objective
from dcbm.method.core.regions import RegionLayout
from dcbm.method.core.rows import Rows, Shape
from dcbm.method.dcbm.posterior import quick_value_sums
from dcbm.method.dcbm.support import Regression, centred

# With more attributes than this, their losses are scaled down so that together they weigh as much as this many.
# Otherwise they would drown the label's loss.
_FULL_WEIGHT_ATTRIBUTES = 11
_PLENTIFUL_ROWS = 2000
_MAX_PAIRS = 2**16  # of classes and attributes in one step
_MIN_CLASSES = 128
_RULED_OUT = -60.0  # a log chance. Any lower, and `exp` takes its slow path


class ValueNetwork(Network):
    """p(label, values | image) is proportional to exp(explicit head(values) + implicit head + the values' evidence).

    The concept layer gives that evidence. The explicit head only ever multiplies true values, so it cannot leak.
    """

    rates: Tensor  # [concepts], on which the values are centred
    support_weight: Tensor
    support_bias: Tensor
    located: Tensor  # [regions, concepts]
    read_mask: Tensor  # [concepts, the regions' blocks]

    def __init__(self, shape: Shape, config: TrainConfig) -> None:
        concepts, classes = shape.concepts, shape.classes
        super().__init__(
            shape.features,
            concepts,
            classes,
            config.implicit_dim,
            components=config.kept_components,
            hidden_dim=config.hidden_dim,
            dropout=config.dropout,
            groups=shape.groups,
        )
        self.register_buffer("rates", torch.zeros(concepts))
        self.register_buffer("support_weight", torch.zeros(classes, concepts))
        self.register_buffer("support_bias", torch.zeros(classes))
        self.with_order(shape)
        if shape.regions.members:
            self._read_from(shape.regions)

    def _read_from(self, regions: RegionLayout) -> None:
        """A region's concepts get their evidence from there alone, and so none from the image if it is hidden."""
        concepts, scaler, count = self.concept_layer.out_features, self.scaler, len(regions.members)
        if regions.look and scaler.components:
            # A look is one of 1 + count equal parts of the components. This brings it to half their size.
            scaler.looks, scaler.gain, each = regions.looks, (1 + count) / 2, scaler.components
        else:
            # The blocks together are then as large as the rest of the input. Larger, they would be overfitted.
            scaler.gain, each = (scaler.width / regions.width) ** 0.5, regions.block
        self.regions, scaler.passed = regions, count * each
        self.region_weight = nn.Parameter(torch.zeros(concepts, scaler.passed))
        self.register_buffer("located", regions.membership(concepts), persistent=False)
        self.register_buffer("read_mask", self.located.T.repeat_interleave(each, 1), persistent=False)

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        if not (passed := self.scaler.passed):
            return super().encode(scaled)
        evidence, implicit_concepts = super().encode(scaled[..., :-passed])
        seen = self.trunk[-1](scaled[..., -passed:]) if self.scaler.looks else scaled[..., -passed:]  # its dropout
        there = functional.linear(seen, self.region_weight * self.read_mask, self.concept_layer.bias)
        return torch.where(self.located.any(0), there, evidence), implicit_concepts

    def own_buffers(self) -> dict[str, Tensor]:
        return {"rates": self.rates}

    @property
    def support(self) -> Regression:
        """What the values alone say. The explicit head does not: it is only right beside the implicit one."""
        return Regression(self.support_weight, self.support_bias, self.rates)

    def set_support(self, regression: Regression) -> None:
        self.support_weight, self.support_bias, self.rates = (part.clone() for part in regression)

    @torch.no_grad()
    def start_from(self, regression: Regression) -> None:
        """Begin as a model that the values decide, and the image hardly moves."""
        self.set_support(regression)
        self.explicit_head.load_state_dict({"weight": regression.weight, "bias": regression.bias})
        self.concept_layer.bias.copy_(torch.where(self.attributes.grouped, self.rates.log(), self.rates.logit()))
        self.concept_layer.weight.mul_(0.1)
        self.implicit_head.weight.mul_(0.1)

    def see(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The evidence, [rows, concepts], and the class logits that do not depend on the values, [rows, classes]."""
        evidence, implicit_concepts = self.encode(self.scaler(features))
        return evidence, self.implicit_head(implicit_concepts) + self.offsets()

    def offsets(self) -> Tensor:
        """[classes]: the explicit head's bias, were the values not centred."""
        # No matrix product: under vmap on a GPU its gradient would go to Triton, which needs a C compiler.
        return self.explicit_head.bias - (self.explicit_head.weight * self.rates).sum(1)


class ValueObjective(Objective):
    network: ValueNetwork

    def __init__(self, network: ValueNetwork, config: TrainConfig, rows: Rows) -> None:
        super().__init__(network, config, rows)
        # Noise acts as a ridge penalty, and this scale keeps the prior behind it the same for few rows as for many.
        self.noise = config.correction_noise * max(1, _PLENTIFUL_ROWS / len(rows)) ** 0.5

    def __call__(self, batch: Rows) -> tuple[Tensor, Tensor]:
        network, attributes = self.network, self.network.attributes
        evidence, implicit_concepts = self.encode(torch.cat([batch.features, self.confusing_view(batch.features)]))
        labels, concepts = batch.labels.repeat(2), batch.concepts.repeat(2, 1)
        implicit_logits = network.implicit_head(implicit_concepts)
        label = self._marginal_label_loss(evidence, implicit_logits, labels)
        concept = self._value_loss(evidence + network.explicit_head.weight[labels], concepts)
        explicit_logits = network.explicit_head(centred(concepts, network.rates))
        js = js_divergence(explicit_logits, explicit_logits + implicit_logits).mean()
        counted = min(attributes.count, _FULL_WEIGHT_ATTRIBUTES)
        concept = concept * counted / attributes.count
        return combine(2 * label, 2 * concept, js, alpha=self.alpha, beta=self.beta, concepts=counted), evidence

    def _marginal_label_loss(self, evidence: Tensor, implicit_logits: Tensor, labels: Tensor) -> Tensor:
        network = self.network
        weight, logits = network.explicit_head.weight, implicit_logits + network.offsets()
        count = max(_MIN_CLASSES, _MAX_PAIRS // network.attributes.count, len(labels))
        if count < len(weight) and not network.ordered:
            kept, log_shares, labels = _sample_classes(labels, len(weight), count)
            weight, logits = weight[kept], logits[:, kept] - log_shares
        logits = logits + quick_value_sums(evidence, weight, network.attributes)
        return label_loss(logits, labels, self.config.label_smoothing, network.ordered)

    def _value_loss(self, logits: Tensor, concepts: Tensor) -> Tensor:
        """The cross-entropy of what is known of each attribute, given the true label, summed over attributes."""
        attributes, smoothing = self.network.attributes, self.config.concept_smoothing
        allowed, is_value = attributes.allowed(concepts), attributes.is_value
        known = (allowed != is_value).any(1) & allowed.any(1)
        log_shares = attributes.by_value(logits).log_softmax(1).masked_fill(~is_value, 0)
        likelihood = log_shares.masked_fill(~allowed, _RULED_OUT).logsumexp(1)
        if len(scales := attributes.scales):
            shares = log_shares[scales].exp() * is_value[scales]
            likelihood = likelihood.index_copy(0, scales, -threshold_loss(shares, allowed[scales]))
        smoothed = (1 - smoothing) * likelihood + smoothing * log_shares.sum(1) / is_value.sum(1)
        return -(smoothed * known).sum() / len(concepts)


def threshold_loss(shares: Tensor, allowed: Tensor) -> Tensor:
    """[scales, rows]: the cross-entropy of "at most this value", summed over the values.

    A far miss is wrong at more thresholds than a near one. `shares` and `allowed`, the values that the truth leaves
    open, are [scales, values, rows]; a threshold counts only if all of those lie on one side of it.
    """
    below, above = shares.cumsum(1)[:, :-1], shares.flip(1).cumsum(1).flip(1)[:, 1:]
    open_below, open_in_all = allowed.cumsum(1)[:, :-1], allowed.sum(1, keepdim=True)
    right_side = torch.where(open_below == open_in_all, below, torch.where(open_below == 0, above, 1))
    return -(right_side.clamp(min=1e-30).log() * (open_in_all > 0)).sum(1)


def _sample_classes(labels: Tensor, classes: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """A sampled softmax: the batch's own classes and random others, their log chances, and the labels among them."""
    own = torch.zeros(classes, dtype=torch.bool, device=labels.device).index_fill(0, labels, True)
    kept = (own + uniform(classes, device=labels.device)).topk(count).indices.sort().values
    chance = (count - own.sum()) / (classes - own.sum())
    return kept, torch.where(own[kept], 0, chance.log()), torch.searchsorted(kept, labels)
