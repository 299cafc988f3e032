import ast
import inspect
import json
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import typer
from pydantic import SecretStr, create_model
from support.command import dcbm_command

import dcbm
from dcbm.cli.main import app
from dcbm.errors import PromotionRefusedError
from dcbm.tune.definition import Selection, SweepDefinition

ROOT = typer.main.get_command(app)

# What is typed, and the value that must arrive, for the options that not every text or number suits.
SAMPLES = {
    "min_recall": ("rare=0.9", {"rare": 0.9}),
    "prevalence": ("rare=0.1", {"rare": 0.1}),
    "settings": ("dropout=0.2", "0.2"),
    "given": ("2", 2),
    "format": ("cub", "cub"),
    "blank": ("no", "no"),
    "max_replicas": ("9", 9),
    "sizes": ("448", [448]),
}
# The import has other options of the same names.
BY_FLAG = {"--input": ("age=61", {"age": "61"}), "--mark": ("veil=0.5,0.25", {"veil": (0.5, 0.25)})}
# Flags that are refused alone.
NEEDS = {
    "import": {"phrase_model": "--phrases"},
    "run": {"phrase_model": "--phrases"},
    "queue": dict.fromkeys(("everyone_reads_all", "blind", "sample"), "--worklist"),
    "report": dict.fromkeys(("config", "address", "retry_failed"), "--experiments"),
}


class CalledError(Exception):
    pass


def commands(group=ROOT, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def model_of(function):
    return inspect.signature(inspect.unwrap(function)).parameters["options"].annotation


def sample(model, parameter):
    """The words for a flag, and the value that they stand for, which is not the default."""
    if parameter.is_flag:
        return (parameter.secondary_opts or parameter.opts)[:1], not parameter.default
    flag = model.flags().get(parameter.name)
    kind = flag and (flag.kind or model.types()[parameter.name])
    if parameter.opts[0] in BY_FLAG:
        typed, value = BY_FLAG[parameter.opts[0]]
    elif parameter.name in SAMPLES:
        typed, value = SAMPLES[parameter.name]
    elif kind in (int, int | None):
        typed, value = "7", 7
    elif kind in (float, float | None):
        typed, value = "0.125", 0.125
    else:
        typed, value = "given", ["given"] if parameter.multiple else "given"
    return [parameter.opts[0], typed], value


def plain(value):
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, Path) else value


@pytest.fixture
def received(monkeypatch):
    """Runs a command as far as the first public function, and gives the options as that function has them."""

    def stop_at(function):
        def stop(*arguments, **keywords):
            given = inspect.signature(function).bind(*arguments, **keywords).arguments
            if hasattr(function, "__wrapped__"):
                own = inspect.signature(function.__wrapped__).parameters.keys() & given.keys()
                given = dict(model_of(function)(**{key: keywords[key] for key in keywords.keys() - own}))
            raise CalledError({name: plain(value) for name, value in given.items()})

        return stop

    for name in dcbm.__all__:
        if inspect.isfunction(function := getattr(dcbm, name)):
            monkeypatch.setitem(vars(dcbm), name, stop_at(function))
    monkeypatch.setattr("dcbm.cli.run.settle_columns", lambda *_: {})
    monkeypatch.setattr("dcbm.data.demo.write_demo", lambda folder: Path(folder, "table.csv"))
    monkeypatch.setattr("tempfile.TemporaryDirectory", lambda prefix: nullcontext("pictures"))
    monkeypatch.delenv("DCBM_TOKEN", raising=False)

    def received(*words):
        with pytest.raises(CalledError) as called:
            pytest.fail(dcbm_command(*words).err)
        return called.value.args[0]

    return received


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=dict(commands()))
def test_every_flag_reaches_its_option_and_no_other(received, name, command):
    model, required = model_of(command.callback), name.split()
    for parameter in (parameter for parameter in command.params if parameter.required):
        required += ["x"] if parameter.param_type_name == "argument" else [parameter.opts[0], "x"]
    generated = [each for each in command.params if each.name in (*model.flags(), "settings")]
    assert {each.name for each in generated} >= set(model.flags())

    for parameter in generated:
        if (name, parameter.name) == ("sweep", "promote"):
            continue  # the next test
        needed = NEEDS.get(name, {}).get(parameter.name)
        start = [*required, needed, "x"] if needed else required
        words, value = sample(model, parameter)
        before, after = received(*start), received(*start, *words)
        changed = {key: now for key, now in after.items() if now != before.get(key)}
        assert changed == {"dropout" if parameter.name == "settings" else parameter.name: value}, words


def test_a_sweep_shows_its_leaderboard_although_the_promotion_is_refused(monkeypatch):
    def refuse(model, workspace):
        raise PromotionRefusedError(f"Not {model} of {workspace}.")

    swept = create_model("Outcome", model=(str, "x@2"))()
    monkeypatch.setitem(vars(dcbm), "sweep", lambda dataset, promote, **_: refuse("yet", "") if promote else swept)
    monkeypatch.setitem(vars(dcbm), "promote", refuse)
    outcome = dcbm_command("sweep", "x", "--promote", "--json", "--workspace", "there")
    assert (outcome.code, outcome.err, json.loads(outcome.out)) == (3, "Error: Not x@2 of there.\n", {"model": "x@2"})


def test_every_option_is_read_by_some_code():
    """It is read as an attribute outside the models, or a sweep's file has a key of its name."""
    package = Path(dcbm.__file__).parent
    sources = [path for path in package.rglob("*.py") if path.parent != package / "options"]
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    holders = re.compile(r"(\w+\.)*_?(options|settings)")
    read = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and holders.fullmatch(ast.unparse(node.value))
    }
    read |= {*SweepDefinition.model_fields, *Selection.model_fields}
    read |= {"card", "max_body_mb"}  # through a property
    assert {option for _, command in commands() for option in model_of(command.callback).model_fields} - read == set()


def test_the_help_lists_each_command_once_with_the_main_job_first():
    listed = re.findall(r"^  ([a-z-]+) ", dcbm_command("--help").out.partition("--help ")[2], re.MULTILINE)
    assert listed[0] == "run"
    assert sorted(listed) == sorted(ROOT.commands)


def test_help_loads_nothing_heavy():
    program = """
import contextlib, sys
from dcbm.cli.main import app
with contextlib.suppress(SystemExit):
    app(["run", "--help"])
sys.exit(" ".join({"torch", "ray", "numpy", "pyarrow"} & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (done.stderr, "--label-column" in done.stdout) == ("", True)
