import torch

from dcbm.method.core.attributes import Attributes
from dcbm.method.paper.model import LogitModel
from dcbm.method.paper.network import Concepts
from dcbm.reviews.priority import needs_of


class Scripted(LogitModel):
    """Each row of features is the two class logits, the two explicit ones, and the distance."""

    def __init__(self, by_concepts=True):
        torch.nn.Module.__init__(self)
        self.decides_by_concepts, self.attributes = by_concepts, Attributes(5)
        self.ordered = False
        self.thresholds = torch.full((2,), torch.inf)

    def encode(self, features, folds=None):
        return Concepts(features, features)

    def classify(self, encoding, concept_logits):
        return encoding.logits[:, :2], encoding.logits[:, 2:4]

    def strangeness(self, features):
        return features[:, 4] / 10


ROWS = torch.tensor([[5, 0, 5, 0, 9], [0.3, 0, 0.3, 0, 9], [5, 0, 0, 1, 9], [5, 0, 5, 0, 11], [0.3, 0, 0, 1, 11]])


def test_each_reason_is_named_and_together_they_rank_highest():
    needs = needs_of(Scripted(), ROWS)
    every = ["uncertain", "unexplained", "drifting"]
    assert [needs.reasons(row) for row in range(5)] == [[], every[:1], every[1:2], every[1:], every]
    assert (needs.priority.argmin(), needs.priority.argmax()) == (0, 4)


def test_a_model_without_concepts_is_never_unexplained():
    assert not needs_of(Scripted(by_concepts=False), ROWS).unexplained.any()
