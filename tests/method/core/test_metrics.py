import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn

from dcbm.method.core import calibration, metrics
from dcbm.method.core.answers import Answer
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows

ATTRIBUTES = Attributes(4, [[1, 2, 3]])


def test_label_scores_match_scikit_learn():
    with seeded(0):
        labels = torch.randint(4, (200,))
        logits = (torch.randn(200, 4) + torch.eye(4)[labels]).double()
    decided, nothing = logits.argmax(1), torch.zeros(200, 0)
    scores = metrics.score(
        Rows(nothing, labels, nothing), Answer(logits, decided, nothing, nothing, nothing, None), Attributes(0)
    )
    assert scores.balanced_accuracy == pytest.approx(sklearn.balanced_accuracy_score(labels, decided))
    assert scores.auroc == pytest.approx(sklearn.roc_auc_score(labels, logits.softmax(1), multi_class="ovr"))
    assert metrics.confusion_matrix(decided, labels, 4).tolist() == sklearn.confusion_matrix(labels, decided).tolist()
    assert scores.concept_accuracy is scores.js is None


def test_auroc_shares_ties_and_skips_unknown_rows():
    scores, truth = torch.tensor([0.0, 1, 1, 2, 1, 9]), torch.tensor([0, 0, 1, 1, 1, -1])
    assert metrics.aurocs(scores[:, None], truth[:, None]).item() == pytest.approx(
        sklearn.roc_auc_score(truth[:5], scores[:5])
    )


def test_concept_scores_match_scikit_learn_and_skip_unknown_values():
    flag, said_flag, group, said_group = np.random.default_rng(0).integers([[2], [2], [3], [3]], size=(4, 60))
    truth = torch.tensor(np.c_[flag, np.eye(3)[group]], dtype=torch.int8)
    said = torch.tensor(np.c_[said_flag, np.eye(3)[said_group]], dtype=torch.bool)
    truth[:10, 0], truth[50:, 1:] = -1, -1
    pairs = (flag[10:], said_flag[10:]), (group[:50], said_group[:50])
    accuracies = metrics.attribute_accuracies(said, truth, ATTRIBUTES).tolist()
    assert accuracies == pytest.approx([sklearn.accuracy_score(*pair) for pair in pairs])
    f1 = np.mean([sklearn.f1_score(*pair, average="macro") for pair in pairs])
    assert metrics.macro_f1(said, truth, ATTRIBUTES) == pytest.approx(f1)


def test_a_group_has_one_verdict_and_probabilities_that_sum_to_one():
    attributes = Attributes(6, [[0, 1], [3, 4, 5]])
    logits = torch.tensor([[2.0, 3, -1, -5, -4, -6]])
    assert attributes.verdicts(logits).tolist() == [[False, True, False, False, True, False]]
    expected = torch.cat([logits[0, :2].softmax(0), logits[0, 2:3].sigmoid(), logits[0, 3:].softmax(0)])
    assert torch.allclose(attributes.probabilities(logits)[0], expected)


def test_temperatures_undo_overconfidence():
    with seeded(0):
        honest = 2 * torch.randn(4000, 4)
        labels = torch.multinomial(honest.softmax(1), 1)[:, 0]
        group = torch.eye(3)[torch.multinomial(honest[:, 1:].softmax(1), 1)[:, 0]]
        concepts = torch.cat([honest[:, :1].sigmoid().bernoulli(), group], 1)
    assert calibration.label_temperature(3 * honest, labels) == pytest.approx(3, rel=0.1)
    found = calibration.concept_temperatures(honest * torch.tensor([2, 5, 5, 5]), concepts, ATTRIBUTES)
    assert found.tolist() == pytest.approx([2, 5, 5, 5], rel=0.12)


def test_areas_are_the_same_a_few_columns_at_a_time(monkeypatch):
    scores, truth = torch.arange(50.0).sin().view(10, 5), (torch.arange(50) % 3 - 1).view(10, 5)
    whole = metrics.aurocs(scores, truth)
    monkeypatch.setattr(metrics, "_SCORES_AT_ONCE", 20)
    assert torch.equal(metrics.aurocs(scores, truth), whole)
