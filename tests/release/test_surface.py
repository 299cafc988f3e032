import ast
import json
from pathlib import Path

import pytest
from support.surface import SNAPSHOT, breaks, today

import dcbm


def test_what_was_promised_is_kept_and_what_is_new_is_recorded():
    promised, found = json.loads(SNAPSHOT.read_text()), today()
    assert list(breaks(promised, found)) == []
    assert found == promised, "The public surface has grown. Run: python tests/support/surface.py"


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({"flags": ["--a", "--b", "--c"], "positional": ["x", "y", "z"], "required": []}, 0),
        ({"flags": ["--a"]}, 1),
        ({"positional": ["y", "x"]}, 1),
        ({"required": ["x", "y"]}, 1),
        ({"schema": {"type": "integer"}}, 1),
        ({"schema": {}}, 1),
        ({"schema": {"type": "string", "required": ["new"]}}, 1),
    ],
)
def test_a_break_is_noticed_and_an_addition_is_none(change, count):
    promised = {"flags": ["--a", "--b"], "positional": ["x", "y"], "required": ["x"], "schema": {"type": "string"}}
    assert len(list(breaks(promised, promised | change))) == count


def test_editors_see_the_same_names_and_none_hides_a_subpackage():
    package = Path(dcbm.__file__).parent
    stub = ast.parse((package / "__init__.pyi").read_text())
    assert {name.name: line.module for line in stub.body for name in line.names} == dcbm._HOMES
    assert not set(dcbm.__all__) & {path.stem for path in package.iterdir()}
