import ast
import copy
import json
import os
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Literal

import pytest
from support import surface
from support.annotations import hints, includes, spell
from support.promises import breaks

import dcbm

# Changes that were made on purpose and that the docs explain: the path that `breaks` gives, and the reason.
INTENDED: dict[str, str] = {}

FIRST = json.loads((surface.FOLDER / "surface-0.1.json").read_text())
SCHEMAS = "openapi/components/schemas"
GONE = object()


@pytest.mark.parametrize("snapshot", sorted(surface.FOLDER.glob("surface*.json")), ids=lambda path: path.name)
def test_what_a_release_promised_is_kept(snapshot):
    found = breaks(json.loads(snapshot.read_text()), surface.today())
    assert [text for text in found if text.partition(": ")[0] not in INTENDED] == []


def changed(path, change):
    """The first snapshot with one value replaced, or given to a function."""
    snapshot, (*parents, key) = copy.deepcopy(FIRST), path.split("/")
    place = reduce(getitem, parents, snapshot)
    if change is GONE:
        del place[key]
    else:
        place[key] = change(place[key]) if callable(change) else change
    return snapshot


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("python/sweep/arguments/promote/default", True),
        ("python/sweep/arguments/trials/default", GONE),
        ("python/sweep/arguments/time_budget/takes", "float | None"),
        ("python/run/required", lambda names: [*names, "host"]),
        ("python/Predictor.rectify/positional", lambda names: names[::-1]),
        ("python/Service.client/gives", "Client | None"),
        ("python/dcbm.data.demo:write_demo", GONE),
        ("fields/Prediction/label/gives", "str | None"),
        ("members/Service", lambda names: [name for name in names if name != "url"]),
        ("members/Predictor", lambda names: [name for name in names if name != "classes"]),
        ("errors/NotFoundError/caught as", ["NotFoundError", "Exception", "BaseException", "object"]),
        ("training/alpha/default", 123),
        ("sweep file/selection/finalists", GONE),
        ("sweep file/search/takes", "'tpe'"),
        ("sweep file/space/default", {"alpha": [1]}),
        ("service settings/max_body_mb/default", 1),
        ("commands/dcbm serve/flags", lambda flags: flags[1:]),
        ("commands/dcbm serve/values/--port/default", 8080),
        (f"{SCHEMAS}/Prediction/required", lambda names: names[1:]),
        (f"{SCHEMAS}/Prediction/required", GONE),
        (f"{SCHEMAS}/Prediction/properties/label", {"anyOf": [{"type": "string"}, {"type": "null"}]}),
        (f"{SCHEMAS}/Review/properties/label/type", "integer"),
    ],
)
def test_a_break_is_noticed(path, change):
    assert breaks(FIRST, changed(path, change))


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("python/export", {"required": ["model"]}),
        ("python/sweep/arguments/trials/takes", "float | str | None"),
        ("python/Predictor.rectify/positional", lambda names: [*names, "confidence"]),
        ("python/Predictor.rectify/required", ["image"]),
        ("fields/Prediction/js/gives", "float"),
        ("members/Service", lambda names: ["address", *names]),
        ("sweep file/search/takes", "'grid' | 'random' | 'tpe'"),
        ("commands/dcbm serve/flags", lambda flags: ["--new", *flags]),
        (f"{SCHEMAS}/Prediction/required", lambda names: [*names, "alike"]),
        (f"{SCHEMAS}/Prediction/properties/js", {"type": "number"}),
    ],
)
def test_growth_is_no_break(path, change):
    assert breaks(FIRST, changed(path, change)) == []


def test_a_request_may_take_more_and_may_not_require_more():
    def route(schema, *parameters):
        return {"post": {"requestBody": schema, "parameters": list(parameters)}}

    text, optional = {"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "null"}]}
    assert not breaks(route(text), route(optional, {"name": "new", "required": False}))
    assert breaks(route(optional), route(text))
    assert breaks(route(text), route(text | {"required": ["new"]}))
    assert breaks(route(text), route(text, {"name": "new", "required": True}))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (list[int], Sequence[float | str]),
        (Literal["a"], str),
        (Path, os.PathLike[str] | None),
        (dict[str, int], dict | str),
    ],
)
def test_a_type_may_widen_and_not_narrow(narrow, wide):
    assert includes(spell(wide), spell(narrow))
    assert not includes(spell(narrow), spell(wide))


def test_a_type_is_spelt_without_its_module_even_if_that_is_not_imported():
    def function(table: "Path | pandas.DataFrame"): ...  # noqa: F821

    assert spell(hints(function)["table"]) == "DataFrame | Path"


def test_a_snapshot_is_never_written_over(tmp_path, monkeypatch):
    monkeypatch.setattr(surface, "FOLDER", tmp_path)
    surface.freeze("9.9")
    assert breaks(json.loads((tmp_path / "surface-9.9.json").read_text()), surface.today()) == []
    with pytest.raises(FileExistsError):
        surface.freeze("9.9")


def test_editors_see_the_same_names_and_none_hides_a_subpackage():
    package = Path(dcbm.__file__).parent
    stub = ast.parse((package / "__init__.pyi").read_text())
    assert {name.name: line.module for line in stub.body for name in line.names} == dcbm._HOMES
    assert not set(dcbm.__all__) & {path.stem for path in package.iterdir()}
