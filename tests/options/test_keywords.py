import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from support.stub import STUB, stub_text

import dcbm
from dcbm.api import run as steps
from dcbm.errors import DCBMError
from dcbm.options.evaluation import ImportanceOptions
from dcbm.options.importing import NewDatasetOptions
from dcbm.options.models import EraseOptions
from dcbm.options.run import RunOptions
from dcbm.options.serving import ServeOptions
from dcbm.options.training import SweepOptions
from dcbm.tune.files import load_definition


def test_editors_see_the_keywords_of_the_models():
    assert STUB.read_text() == stub_text(), "Run: make stub"


def test_a_notebook_sees_each_keyword_with_its_type_default_and_help():
    share = inspect.signature(dcbm.shadow).parameters["share"]
    assert str(share) == "share: float = 0.25"
    assert "share: Of production's images." in inspect.getdoc(dcbm.shadow)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dcbm.evaluate("x", spilt="val"), "Did you mean 'split'"),
        (lambda: dcbm.evaluate("x", folds="many"), "Bad option folds: Input should be a valid integer"),
        (lambda: dcbm.import_dataset("x.csv"), "Bad option name: Field required"),
        (lambda: dcbm.run("x.csv", name="x", label_colum="y"), "Did you mean 'label_column'"),
        (lambda: dcbm.sweep("x", trails=3), "Did you mean 'trials'"),
    ],
)
def test_a_wrong_keyword_is_named(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DCBMError, match=message):
        call()
    assert list(tmp_path.iterdir()) == []


def test_a_bad_token_is_not_repeated():
    with pytest.raises(DCBMError, match="ASCII without spaces") as raised:
        ServeOptions(token="top secret")
    assert "secret" not in str(raised.value)


def test_values_may_come_from_numpy():
    assert EraseOptions(subject=np.int64(15), dry_run=np.True_) == EraseOptions(subject="15", dry_run=True)
    options = ImportanceOptions(class_names=np.arange(2), seed=np.int64(3), level=np.float32(0.25))
    assert (options.class_names, options.seed, options.level) == (["0", "1"], 3, 0.25)


def test_the_help_of_a_sweep_shows_the_defaults_of_its_file():
    usual, flags = load_definition(None), SweepOptions.flags()
    defaults = {"trials": usual.wanted_trials, "seed": usual.seed, "metric": usual.selection.metric}
    for name, default in (defaults | {"seeds": usual.selection.seeds}).items():
        assert flags[name].shown_default.rpartition("else ")[2].startswith(str(default))


def test_run_hands_each_option_to_the_steps_that_have_it(monkeypatch):
    calls = {}
    result = SimpleNamespace(dataset="x@1", model="x@1", splits={"test": 1}, model_copy=lambda update: None)
    for step in ("import_dataset", "sweep", "evaluate", "promote", "start_service"):
        monkeypatch.setattr(steps, step, lambda *_, step=step, **keywords: calls.setdefault(step, keywords) and result)
    given = {"name": "x", "workspace": "there", "sheet": "one", "trials": 2, "dropout": 0.2, "force": True, "port": 0}
    dcbm.run("x.csv", **given, promote=True)

    assert calls["import_dataset"] | {"dry_run": False} == dict(
        NewDatasetOptions(name="x", workspace="there", sheet="one")
    )
    assert SweepOptions(**calls["sweep"]) == SweepOptions(name="x", workspace="there", trials=2, dropout=0.2)
    assert calls["promote"] == {"force": True, "workspace": "there"}
    assert ServeOptions(**calls["start_service"]) == ServeOptions(workspace="there", port=0)
    assert set(RunOptions.model_fields) - {name for keywords in calls.values() for name in keywords} == {"exit"}
