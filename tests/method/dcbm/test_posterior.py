"""Each closed form against a sum over every label and every combination of values."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows, Shape
from dcbm.method.dcbm.model import ValueChoices, ValueModel
from dcbm.method.dcbm.network import ValueNetwork, ValueObjective
from dcbm.method.dcbm.posterior import quick_value_sums, value_sums

# A yes/no concept, a group of three, another yes/no concept, and a group of two.
GROUPS, ATTRIBUTES = [[1, 2, 3], [5, 6]], [[0], [1, 2, 3], [4], [5, 6]]
CLASSES, RATES = 4, [0.04, 0.2, 0.0, 0.1]
WORLDS = np.array(
    [[a, *np.eye(3)[b], c, *np.eye(2)[d]] for a, b, c, d in itertools.product(range(2), range(3), range(2), range(2))]
)
TOLD = {
    "nothing": [-1] * 7,
    "a flag": [0, -1, -1, -1, -1, -1, -1],
    "a value denied": [-1, -1, 0, -1, -1, -1, -1],
    "a certain answer": [-1, -1, -1, -1, 1, -1, -1],
    "everything": [1, 0, 0, 1, 0, 1, 0],
}


def network(seed):
    with seeded(seed):
        made = ValueNetwork(Shape(5, 7, CLASSES, GROUPS), TrainConfig(implicit_dim=3, components=0, hidden_dim=0))
        for tensor in (*made.parameters(), made.support_weight, made.support_bias):
            tensor.detach().normal_()
        made.rates.uniform_()
        return made.eval()


@pytest.fixture(scope="module", params=[1, 3], ids=["one member", "three"])
def model(request):
    model = ValueModel([network(seed) for seed in range(request.param)], ValueChoices(hidden_dim=0))
    model.error_rates.copy_(torch.tensor(RATES))
    return model


FEATURES = torch.tensor([[0.3, -0.6, 0.2, 0.5, -0.1]])


def scores(member):
    """[worlds, classes], from the raw weights."""
    weights, h = {name: value.double().numpy() for name, value in member.state_dict().items()}, FEATURES[0].numpy()
    evidence = weights["concept_layer.weight"] @ h + weights["concept_layer.bias"]
    implicit = weights["implicit_head.weight"] @ (weights["implicit_layer.weight"] @ h + weights["implicit_layer.bias"])
    explicit = (WORLDS - weights["rates"]) @ weights["explicit_head.weight"].T + weights["explicit_head.bias"]
    return explicit + implicit + (WORLDS @ evidence)[:, None]


def chance_of(told, world):
    """That an expert's answers fit `told`: each is the true value, or by mistake any other alike."""
    chance = 1.0
    for members, rate in zip(ATTRIBUTES, RATES, strict=True):
        said, options = np.array(told)[members], np.unique(WORLDS[:, members], axis=0)
        fitting = [option for option in options if ((said == -1) | (said == option)).all()]
        if len(fitting) < len(options):
            fits = any((option == world[members]).all() for option in fitting)
            chance *= 1 - rate if fits else rate * len(fitting) / (len(options) - 1)
    return chance


def joint(model, told):
    table = softmax(np.mean([scores(member) for member in model.members], 0))
    table = table * np.array([chance_of(told, world) for world in WORLDS])[:, None]
    return table / table.sum()


def ask(model, told):
    return model.answer(model.encode(FEATURES), torch.tensor([told], dtype=torch.int8))


@pytest.mark.parametrize("told", TOLD.values(), ids=TOLD)
def test_the_label_and_the_concepts(model, told):
    answer, table = ask(model, told), joint(model, told)
    assert answer.logits.softmax(1)[0].numpy() == pytest.approx(table.sum(0), abs=1e-5)
    assert model.concept_probabilities(answer.concept_logits)[0].numpy() == pytest.approx(
        table.sum(1) @ WORLDS, abs=1e-5
    )
    assert all(said in (-1, shown) for said, shown in zip(told, answer.verdicts[0].tolist(), strict=True))


@pytest.mark.parametrize("told", TOLD.values(), ids=TOLD)
@pytest.mark.parametrize("label", [0, 3])
def test_the_concepts_given_the_label(model, told, label):
    column = joint(model, told)[:, label]
    answer = model.rectify(model.encode(FEATURES), torch.tensor([label]), torch.tensor([told], dtype=torch.int8))
    found = model.concept_probabilities(answer.concept_logits)[0].numpy()
    assert found == pytest.approx(column @ WORLDS / column.sum(), abs=1e-5)


def test_a_given_label_can_bring_its_usual_concepts_as_evidence():
    model = ValueModel([network(0)], ValueChoices(hidden_dim=0, class_weight=2.0))
    model.error_rates.copy_(torch.tensor(RATES))
    rates = np.array([0.9, 0.1, 0.2, 0.7, 0.3, 0.6, 0.4])
    model.class_rates[3] = torch.tensor(rates)
    usual = np.where(WORLDS, rates, 1).prod(1) * np.where(WORLDS, 1, 1 - rates)[:, [0, 4]].prod(1)
    column = joint(model, TOLD["a flag"])[:, 3] * usual**2
    answer = model.rectify(model.encode(FEATURES), torch.tensor([3]), torch.tensor([TOLD["a flag"]], dtype=torch.int8))
    found = model.concept_probabilities(answer.concept_logits)[0].numpy()
    assert found == pytest.approx(column @ WORLDS / column.sum(), abs=1e-5)


def test_with_every_value_certain_it_is_the_papers_prediction(model):
    world = torch.tensor(WORLDS[7:8], dtype=torch.int8)
    expected = softmax(np.mean([scores(member)[7] for member in model.members], 0))
    answer = model.answer(model.encode(FEATURES), world, torch.zeros(1, 4))
    assert answer.logits.softmax(1)[0].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("told", [TOLD["nothing"], TOLD["a flag"]])
@pytest.mark.parametrize("attribute", [1, 2, 3])
def test_what_a_question_is_worth(model, told, attribute):
    table, members = joint(model, told), ATTRIBUTES[attribute]
    by_answer = []
    for option in np.unique(WORLDS[:, members], axis=0):
        said = np.full(7, -1)
        said[members] = option
        by_answer.append(np.array([chance_of(said, world) for world in WORLDS]) @ table)
    both = np.array(by_answer)
    apart = both.sum(1, keepdims=True) * both.sum(0)
    expected = {"information": (both * np.log(both / apart)).sum(), "expected-change": np.abs(both - apart).sum() / 2}
    for policy, worth in expected.items():
        found = model.policies[policy](model.encode(FEATURES), ask(model, told))
        assert found[0, attribute].item() == pytest.approx(worth, abs=1e-5)


def test_the_logits_behind_the_directions_are_those_of_an_answer(model):
    found = model.answer_logits(model.encode(FEATURES), 1).softmax(1).numpy()
    for value, row in enumerate(np.eye(3)):
        assert found[value] == pytest.approx(joint(model, [-1, *row, -1, -1, -1]).sum(0), abs=1e-5)


def test_a_lower_weight_tempers_the_answers_and_not_the_image(model):
    tempered = ValueModel(model.members, replace(model.choices, evidence_weight=0.5))
    tempered.error_rates.copy_(model.error_rates)
    before, after = (joint(model, TOLD[name]).sum(0) for name in ("nothing", "everything"))
    expected = np.sqrt(before * after)
    assert ask(tempered, TOLD["everything"]).logits.softmax(1)[0].numpy() == pytest.approx(
        expected / expected.sum(), abs=1e-5
    )


@pytest.mark.parametrize("told", [TOLD["everything"], [1, -1, 0, -1, -1, -1, -1]], ids=["known", "partly known"])
def test_the_loss_that_trains(told):
    member, label = network(0), 2
    rows = Rows(FEATURES, torch.tensor([label]), torch.tensor([told], dtype=torch.int8))
    plain = dict.fromkeys(("label_smoothing", "concept_smoothing", "correction_noise"), 0.0)
    loss, _ = ValueObjective(member, TrainConfig(alpha=0.3, beta=2, **plain), rows)(rows)
    table, said = softmax(scores(member)), np.array(told)
    fits = ((said == -1) | (said == WORLDS)).all(1)
    label_loss, value_loss = -np.log(table[:, label].sum()), -np.log(table[fits, label].sum() / table[:, label].sum())
    with torch.no_grad():
        explicit = member.explicit_head((rows.concepts - member.rates) * (rows.concepts >= 0))[0].numpy()
        whole = explicit + member.implicit_head(member.implicit_layer(FEATURES))[0].numpy()
    js = jensenshannon(softmax(explicit), softmax(whole)) ** 2
    # Without noise, a lone row's two views are the same.
    assert loss.item() == pytest.approx(2 * (label_loss + 0.3 * value_loss) / (1 + 0.3 * 4) + 2 * js, rel=1e-4)


@pytest.mark.parametrize(("concepts", "groups"), [(1, []), (7, []), (8, []), (7, GROUPS), (9, [[0, 1, 2, 3, 4]])])
def test_joined_attributes_give_the_same_label_and_gradients(concepts, groups):
    attributes = Attributes(concepts, groups)
    with seeded(0):
        evidence, weights = (torch.randn(rows, concepts).mul(2).requires_grad_() for rows in (6, 70))
    found = []
    for sums in (value_sums, quick_value_sums):
        chances = sums(evidence, weights, attributes).log_softmax(1)
        found.append([chances, *torch.autograd.grad(chances.diagonal().sum(), [evidence, weights])])
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)
