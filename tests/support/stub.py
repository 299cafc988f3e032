"""Writes dcbm/__init__.pyi, from which editors learn the keywords that `takes_options` adds. Run: make stub"""

import ast
import inspect
import subprocess
import sys
from pathlib import Path
from types import NoneType, UnionType
from typing import Union, get_args, get_origin

from pydantic import SecretStr

import dcbm

STUB = Path(dcbm.__file__).with_suffix(".pyi")
HEADING = "# Written by `make stub` from the functions and the models of their options. Do not edit.\n"


def stub_text():
    imports, functions = set(), []
    for name, home in dcbm._HOMES.items():
        if hasattr(getattr(dcbm, name), "__wrapped__"):
            functions.append(_declaration(getattr(dcbm, name), imports))
        else:
            imports.add(f"from {home} import {name} as {name}")
    text = "\n".join([HEADING, *sorted(imports), *functions])
    return _ruff("format", _ruff("check --select I --fix --quiet", text))


def _declaration(function, imports):
    """The function's own line and docstring, with a keyword for each option in place of `options`."""
    node = ast.parse(inspect.getsource(function)).body[0]
    node.decorator_list, node.body = [], node.body[:1]
    own = [pair for pair in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if pair[0].arg != "options"]
    node.args.kwonlyargs = [argument for argument, _ in own]
    node.args.kw_defaults = [default and ast.Constant(...) for _, default in own]
    named = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    imports.update(_import_of(name, function.__module__) for name in named & vars(inspect.getmodule(function)).keys())

    declared = inspect.signature(function.__wrapped__).parameters
    for option in inspect.signature(function).parameters.values():
        if option.name in declared:
            continue
        argument = ast.arg(option.name, ast.Name(_spelled(option.annotation, imports)))
        if option.kind is option.VAR_KEYWORD:
            node.args.kwarg = argument
        else:
            node.args.kwonlyargs.append(argument)
            node.args.kw_defaults.append(None if option.default is option.empty else ast.Constant(option.default))
    return ast.unparse(node)


def _import_of(name, module):
    """Where that module has the name from."""
    for line in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(line, ast.Import | ast.ImportFrom) and name in [alias.name for alias in line.names]:
            line.names = [ast.alias(name)]
            return ast.unparse(line)
    return f"from {module} import {name}"


def _spelled(kind, imports):
    """A type as it is written in source. What it names is added to `imports`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(_spelled(part, imports) for part in parts))
    if origin:
        return f"{_spelled(origin, imports)}[{', '.join(_spelled(part, imports) for part in parts)}]"
    if kind in (NoneType, SecretStr):
        return "None" if kind is NoneType else "str"
    if kind.__module__ == "os":
        imports.add("import os")
        return f"os.{kind.__name__}"
    if kind.__module__ != "builtins":
        imports.add(f"from {kind.__module__} import {kind.__name__}")
    return kind.__name__


def _ruff(command, text):
    arguments = [sys.executable, "-m", "ruff", *command.split(), "--stdin-filename", STUB]
    return subprocess.run(arguments, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


if __name__ == "__main__":
    STUB.write_text(stub_text())
