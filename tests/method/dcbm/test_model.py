from dataclasses import replace

import pytest
import torch
from support.tiny import SMALL, synthetic_problem

from dcbm.method.core.devices import seeded
from dcbm.method.core.questions import interview, with_mistakes
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

# The classes c and d differ by a trait that is no concept, and are a third of the rows.
PROBLEM = synthetic_problem(rows=2400, noise=2.0)
TEST = PROBLEM.val


def pooled(rows, like=PROBLEM):
    rows = replace(rows, folds=torch.arange(len(rows)) % 3)
    return replace(like, train=rows, val=rows)


def start(data, **settings):
    return TrainingRun(None, train_config(SMALL | settings), data)


def fitted(data, **settings):
    run = start(data, **settings)
    run.advance()
    return run.fitted()


def errors(answer, rows=TEST):
    return int((answer.labels != rows.labels).sum())


@pytest.fixture(scope="module")
def model():
    return fitted(pooled(PROBLEM.train))


def explained(model):
    encoding = model.encode(TEST.features)
    answer = model.answer(encoding)
    return answer, model.confirm(encoding, answer).explained


def test_only_what_the_values_settle_is_explained(model):
    answer, is_explained = explained(model)
    twins = (answer.labels == 2) | (answer.labels == 3)
    assert (answer.labels == TEST.labels)[twins].double().mean() > 0.7
    assert not is_explained[twins].any()
    support = answer.explanation.logits.softmax(1).gather(1, answer.labels[:, None])
    assert support[twins].median().item() == pytest.approx(0.5, abs=0.06)
    assert is_explained[~twins & (answer.logits.softmax(1).amax(1) > 0.9)].double().mean() > 0.95
    assert model.settles(model.encode(TEST.features), TEST.concepts, answer.labels)[is_explained].double().mean() > 0.95


def test_beta_cannot_buy_explanations():
    answer, is_explained = explained(fitted(pooled(PROBLEM.train), beta=10, epochs=4))
    assert not is_explained[answer.verdicts[:, 1]].any()


def test_true_answers_help_and_a_tenth_of_wrong_ones_still_do(model):
    with seeded(0):
        mistaken = with_mistakes(TEST.concepts, 0.1, model.attributes)
    alone, helped, misled = (errors(model.predict(TEST.features, told)) for told in (None, TEST.concepts, mistaken))
    assert helped < 0.7 * alone
    assert helped < misled < alone


def test_the_most_informative_question_helps_sooner_than_a_random_one(model):
    with seeded(0):
        clever, blind = (
            [errors(answer) for _, _, answer in interview(model, model.encode(TEST.features), TEST.concepts, policy)]
            for policy in ("information", "random")
        )
    assert clever[1] < blind[1]
    assert clever[-1] == blind[-1]


def test_the_gap_is_between_the_twins_and_its_ends_are_theirs(model):
    rows = pooled(PROBLEM.train).val
    (split,) = model.gaps(rows)
    assert split.sides == ([2], [3])
    assert [rows.labels[end].unique().tolist() for end in split.ends] == [[2], [3]]
    assert split.would_explain == pytest.approx(
        ((rows.labels == 2) | (rows.labels == 3)).double().mean().item(), abs=0.01
    )


def test_an_out_of_fold_answer_cannot_know_a_random_label():
    with seeded(0):
        rows = Rows(torch.randn(90, 200), torch.randint(2, (90,)), torch.randint(2, (90, 1), dtype=torch.int8))
    data = pooled(rows, TrainingData(rows, rows, ["a", "b"], ["flag"], []))
    model = fitted(data, correction_noise=0, calibrate=False)
    assert errors(model.predict(rows.features), rows) < 10
    assert errors(model.answer(model.encode_rows(data.val)), rows) > 30
    assert model.strangeness(rows.features, data.val.folds).min() > 0.5  # no row is its own neighbour


def test_rows_in_many_parts_get_the_answers_that_they_get_together(model, monkeypatch):
    rows = pooled(PROBLEM.train).val[:50]
    together = model.answer(model.encode_rows(rows), rows.concepts)
    monkeypatch.setattr("dcbm.method.dcbm.model._NUMBERS_AT_ONCE", 500)
    apart = model.answer(model.encode_rows(rows), rows.concepts)
    assert torch.allclose(together.logits, apart.logits, atol=1e-4)
    assert together.verdicts.equal(apart.verdicts)


@pytest.mark.parametrize("needs_a_layer", [False, True])
def test_with_few_rows_a_hidden_layer_must_earn_its_place(needs_a_layer):
    with seeded(0):
        features = torch.randn(300, 2)
        signal = features[:, 0] * features[:, 1] if needs_a_layer else features[:, 0] + torch.randn(300)
        rows = Rows(features, (signal > 0).long(), torch.randint(2, (300, 1), dtype=torch.int8))
    data = pooled(rows, TrainingData(rows, rows, ["a", "b"], ["flag"], []))
    model = fitted(data, hidden_dim=256, epochs=15, correction_noise=0, dropout=0)
    assert model.choices.hidden_dim == (256 if needs_a_layer else 0)


def test_declared_signs_hold_against_the_data():
    model = fitted(pooled(PROBLEM.train[:600]), signs={"bar": {"a": "+"}, "colour=blue": {"e": "-"}}, epochs=3)

    def probabilities(*told, **options):
        return model.answer(model.encode(TEST.features), torch.tensor([told]), **options).logits.softmax(1)

    assert (probabilities(-1, -1, -1, 1, -1)[:, 0] >= probabilities(-1, -1, -1, 0, -1)[:, 0] - 1e-5).all()
    # An answer that may be wrong leaves room for a group's third value, of which the sign says nothing.
    blue, red = (probabilities(*told, -1, -1, error_rates=torch.zeros(1, 3)) for told in ((0, 0, 1), (1, 0, 0)))
    assert (blue[:, 4] <= red[:, 4] + 1e-5).all()


def test_balancing_lifts_a_rare_class():
    train = PROBLEM.train
    rare, rows = pooled(train[(train.labels != 3) | (torch.arange(len(train)) % 12 == 0)]), TEST[TEST.labels == 3]
    plain, balanced = (
        errors(fitted(rare, balance_classes=on, epochs=8).predict(rows.features), rows) for on in (False, True)
    )
    assert balanced < 0.7 * plain


@pytest.mark.parametrize("confidence", [0.01, 0.3, 0.5])
def test_an_unsure_yes_is_shown_as_yes_and_never_counts_as_a_no(model, confidence):
    encoding, told = model.encode(TEST.features), torch.tensor([[-1, -1, -1, 1, -1]])
    before, after = model.answer(encoding), model.answer(encoding, told, torch.full((1, 3), 1 - confidence))
    assert after.verdicts[:, 3].all()
    assert (after.concept_logits[:, 3] >= before.concept_logits[:, 3] - 1e-3).all()


def test_unknown_concepts_do_no_harm(model):
    """Over three draws of the blanks, since one draw's errors vary by several percent."""
    alone, corrected = [], []
    for seed in range(3):
        with seeded(seed):
            blank = model.attributes.spread(torch.rand(len(PROBLEM.train), 3) < torch.tensor([0.5, 0.5, 1]))
        sparse = fitted(pooled(replace(PROBLEM.train, concepts=PROBLEM.train.concepts.masked_fill(blank, -1))))
        assert not any(value.isnan().any() for value in sparse.state_dict().values())
        alone.append(errors(sparse.predict(TEST.features)))
        corrected.append(errors(sparse.predict(TEST.features, TEST.concepts)))
    assert sum(alone) / 3 < 1.2 * errors(model.predict(TEST.features))
    assert sum(corrected) < 0.8 * sum(alone)


def test_a_sampled_softmax_learns_many_classes(monkeypatch):
    for name, value in {"_MAX_PAIRS": 1, "_MIN_CLASSES": 1}.items():
        monkeypatch.setattr(f"dcbm.method.dcbm.network.{name}", value)
    with seeded(0):
        labels, patterns = torch.arange(800) % 40, torch.randint(2, (40, 4), dtype=torch.int8)
        rows = Rows(torch.randn(40, 16)[labels] + 0.3 * torch.randn(800, 16), labels, patterns[labels])
    data = TrainingData(rows[:600], rows[600:], list(map(str, range(40))), list("abcd"), [])
    model = fitted(data, batch_size=8, epochs=6, correction_noise=0.2)
    assert errors(model.predict(data.val.features), data.val) < 10


def test_a_restored_run_ends_like_an_unbroken_one():
    whole, first, second = (start(pooled(PROBLEM.train[:200]), epochs=2) for _ in range(3))
    whole.advance()
    first.advance(1)
    second.restore(first.checkpoint())
    second.advance()
    assert second.checkpoint() == whole.checkpoint()
