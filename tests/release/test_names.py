"""The names that each release documents are still there. test_manual.py runs its examples."""

import inspect
import pkgutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import yaml

import dcbm
from dcbm.cli.main import app
from dcbm.serve.http.app import create_app


@pytest.fixture(params=sorted(Path(__file__).parent.glob("names-*.yaml")), ids=lambda path: path.stem)
def documented(request):
    return yaml.safe_load(request.param.read_text())


def missing(listed, offered_by):
    """Each name that is listed for an owner which does not offer it."""
    lacking = {owner: set(names) - set(offered_by(owner)) for owner, names in listed.items()}
    return {owner: names for owner, names in lacking.items() if names}


def test_functions_take_their_keywords(documented):
    def keywords(path):
        found = pkgutil.resolve_name(path)
        return inspect.signature(found.__init__ if inspect.isclass(found) else found).parameters

    assert missing(documented["python"], keywords) == {}


def test_commands_take_their_flags(documented):
    root = typer.main.get_command(app)

    def flags(words):
        command = root
        for word in words.split():
            command = command.commands[word]
        return [flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts]

    assert missing(documented["commands"], flags) == {}


def test_routes_take_their_methods(documented):
    routes = create_app(SimpleNamespace(settings=None, recorder=None, log=None)).openapi()["paths"]
    assert missing(documented["routes"], lambda path: routes[path]) == {}


def test_settings_and_answers_have_their_fields(documented):
    def fields(path):
        kind = pkgutil.resolve_name(path)
        return getattr(kind, "model_fields", None) or kind.__dataclass_fields__

    assert missing(documented["fields"], fields) == {}


def test_no_name_hides_a_subpackage():
    package = Path(dcbm.__file__).parent
    assert not set(dcbm.__all__) & {path.stem for path in package.iterdir()}
