from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from support.tiny import QUICK, synthetic_problem

from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.devices import seeded
from dcbm.method.core.metrics import score
from dcbm.method.core.questions import interview, question_counts
from dcbm.method.core.stack import train_together
from dcbm.method.core.trainer import Trainer
from dcbm.method.paper.family import PaperDCBM
from dcbm.method.paper.rectification import rectify
from dcbm.training.settings import train_config

PROBLEM = synthetic_problem(rows=1500, noise=2.5)
VAL = PROBLEM.val
SOLVERS = [("bayes", 1.0), ("newton", 1e-2), ("adam", 1e-2)]


@pytest.fixture(scope="module")
def trainer():
    trainer = Trainer(PaperDCBM(), PROBLEM, train_config(QUICK))
    train_together([trainer], trainer.config.epochs)
    return trainer


@pytest.fixture(scope="module")
def model(trainer):
    return PaperDCBM().finish([[trainer.network]], PROBLEM, trainer.config)


@pytest.fixture(scope="module")
def decoupled(trainer):
    return PaperDCBM().finish([[trainer.network]], PROBLEM, replace(trainer.config, decoupler="least-squares"))


def test_corrections_help_and_good_questions_help_sooner(model):
    def errors(policy):
        with seeded(0):
            steps = interview(model, model.encode(VAL.features), VAL.concepts, policy)
            return [int((answer.labels != VAL.labels).sum()) for _, _, answer in steps]

    clever, blind = errors("expected-change"), errors("random")
    assert clever[-1] == blind[-1] < 0.8 * clever[0]
    assert clever[1] < blind[1]


def test_expected_change_equals_trying_each_answer(model):
    encoding = model.encode(VAL.features[:20])
    logits, _ = model.classify(encoding)
    chances = model.concept_probabilities(encoding.logits)
    expected = 0
    for value in (0, 1):
        told = torch.tensor([[-1, -1, -1, value, -1]])
        moved = model.classify(encoding, model.correct(encoding, told))[0].softmax(1) - logits.softmax(1)
        expected += (chances[:, 3] if value else 1 - chances[:, 3]) * moved.abs().sum(1) / 2
    found = model.policies["expected-change"](encoding, model.answer(encoding))
    assert torch.allclose(found[:, 1], expected, atol=1e-5)


def test_curves_run_from_no_question_to_all():
    assert question_counts(3) == [0, 1, 2, 3]
    assert question_counts(112) == [*range(13), 18, 27, 40, 60, 90, 112]


def test_contributions_add_up_to_the_explicit_logit(model):
    encoding = model.encode(VAL.features)
    _, explicit = model.classify(encoding)
    lead = explicit - model.classify(model.encode(PROBLEM.train.features))[1].mean(0)
    expected = lead[torch.arange(len(VAL)), VAL.labels] - lead.mean(1)
    assert torch.allclose(
        model.contributions(encoding, replace(model.answer(encoding), labels=VAL.labels)).sum(1), expected, atol=1e-3
    )


def test_decoupling_lowers_the_information_and_leaves_predictions_alone(model, decoupled):
    before, after = decoupled.shared_information(PROBLEM)
    assert after < 0.7 * before
    encoding = model.encode(VAL.features)
    assert decoupled.classify(encoding, encoding.logits)[0].equal(model.classify(encoding)[0])


def test_newton_finds_the_minimum_that_scipy_finds(decoupled):
    row = decoupled.misclassified(VAL)[:1]
    encoding = decoupled.encode(row.features)
    start = encoding.logits

    def objective(shift):
        logits, _ = decoupled.classify(encoding, start + torch.tensor(shift).float())
        return -log_softmax(logits[0].double().numpy())[row.labels[0]] + 0.01 * shift @ shift

    best = minimize(objective, np.zeros(5), method="Powell", tol=1e-8)
    shift = (
        (rectify(decoupled, encoding, row.labels, None, rectifier="newton", strength=0.01) - start)[0].double().numpy()
    )
    assert objective(shift) == pytest.approx(best.fun, abs=1e-4)


@pytest.mark.parametrize(("rectifier", "strength"), SOLVERS)
def test_a_rows_rectification_is_the_same_alone_and_in_a_batch(decoupled, rectifier, strength):
    rows = decoupled.misclassified(VAL)[:3]
    encoding = decoupled.encode(rows.features)
    together = rectify(decoupled, encoding, rows.labels, None, rectifier=rectifier, strength=strength)
    for row in (slice(0, 1), slice(2, 3)):
        alone = rectify(decoupled, encoding[row], rows.labels[row], None, rectifier=rectifier, strength=strength)
        assert torch.allclose(alone, together[row], atol=1e-3)


@pytest.mark.parametrize(("rectifier", "strength"), SOLVERS)
def test_rectification_mends_concepts_and_keeps_the_experts_word(model, rectifier, strength):
    rows = model.misclassified(VAL)
    encoding = model.encode(rows.features)
    told = rows.concepts.index_fill(1, torch.arange(4), -1)
    start = model.correct(encoding, told)
    rectified = rectify(model, encoding, rows.labels, told, rectifier=rectifier, strength=strength)
    before, after = ((model.attributes.verdicts(logits) != rows.concepts).sum() for logits in (start, rectified))
    assert after < 0.7 * before
    assert rectified[:, 4].equal(start[:, 4])


def test_one_rule_decides_the_label_the_explanation_and_their_scores(trainer):
    model = PaperDCBM().finish([[trainer.network]], PROBLEM, trainer.config)
    set_decisions(model, PROBLEM, replace(trainer.config, min_recall={"d": 0.99}))
    answer = model.predict(VAL.features)
    alone = answer.explanation
    only_a_threshold_parts = (alone.labels != answer.labels) & (alone.logits.argmax(1) == answer.logits.argmax(1))
    assert (only_a_threshold_parts & (alone.js < 0.1)).any()
    assert not model.confirm(model.encode(VAL.features), answer).explained[alone.labels != answer.labels].any()
    decided = (model.decide(alone.logits) == VAL.labels).double().mean().item()
    assert decided != (alone.logits.argmax(1) == VAL.labels).double().mean().item()
    assert score(VAL, answer, model.attributes).explicit_accuracy == decided
    leakage = model.leakage(PROBLEM)
    assert leakage.thresholded_accuracy + leakage.leakage == pytest.approx(decided)
