"""What every family must do. The toy one shows that a new family needs only its class and its registry entry."""

import subprocess
import sys

import pytest
from support.tiny import SMALL, TinyWorkspace, picture, synthetic_problem

import dcbm
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.metrics import score
from dcbm.method.families import FAMILIES
from dcbm.method.paper.family import LogitFamily
from dcbm.training.run import TrainingRun
from dcbm.tune.files import load_definition


class Toy(LogitFamily):
    title = "Toy"
    ignores = ("beta",)
    reads = "probabilities"


@pytest.fixture(params=[*FAMILIES, "toy"])
def method(request, monkeypatch):
    monkeypatch.setitem(FAMILIES, "toy", Toy())
    return request.param


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("families"))


def fitted(method, **settings):
    run = TrainingRun(None, TrainConfig(**SMALL | settings, method=method), synthetic_problem())
    run.advance()
    return run.fitted()


def test_it_learns(method):
    family, model, val = FAMILIES[method], fitted(method, epochs=12), synthetic_problem().val
    if not family.uses_concepts:
        val = synthetic_problem().without_concepts().val
    scores = score(val, model.predict(val.features), model.attributes)
    # One pair of classes differs by a trait that is no concept, so yes/no concepts allow 5/6 at best.
    assert scores.label_accuracy > (0.72 if method in ("independent", "sequential", "cme") else 0.84)
    assert not family.uses_concepts or scores.concept_accuracy > 0.85
    assert (scores.explicit_accuracy is None) == (
        method in ("standard", "standard-bottleneck", "multitask", "linear-probe")
    )


def test_what_it_ignores_has_no_effect_and_is_not_searched(method):
    ignored = FAMILIES[method].ignores
    one, other = (fitted(method, epochs=1, **dict.fromkeys(ignored, value)).state_dict() for value in (2, 3))
    assert all(value.equal(other[name]) for name, value in one.items())
    searched = load_definition(train={"method": method}).searched
    assert {"alpha", "beta", "implicit_dim"} - searched.keys() == set(ignored) - {"hidden_dim"}


def test_it_is_stored_and_answers_like_any_model(workspace, method):
    model = workspace.train_default(method=method, epochs=4)
    assert model == ("tiny@1" if method == "dcbm" else f"tiny-{method}@1")
    predictor = dcbm.load(model, workspace=workspace.path)
    answer = predictor.predict(picture("blue"))
    assert predictor.intervene(answer, {}).label == answer.label == "blue"
    concepts = 5 * FAMILIES[method].uses_concepts
    assert len(predictor.rectify(answer, "green").suspects) == len(answer.concepts) == concepts
    assert (answer.js is None) == (dcbm.evaluate(model, workspace=workspace.path).intervention is None)


@pytest.mark.parametrize("method", ["toy"], indirect=True)
def test_the_report_knows_a_new_family(workspace, method, tmp_path):
    model = workspace.train(method=method, name="reported", epochs=2)
    dcbm.write_report(model, output=tmp_path / "report.html", seeds=1, workspace=workspace.path)
    assert "Toy on" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_method_imports_with_torch_alone():
    program = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "pydantic", "pyarrow", "scipy", "sklearn", "yaml"]))
import dcbm.method
for module in pkgutil.walk_packages(dcbm.method.__path__, "dcbm.method."):
    importlib.import_module(module.name)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
