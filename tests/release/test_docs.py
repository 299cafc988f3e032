"""What can be checked in the docs without running them. test_manual.py runs their examples."""

import ast
import inspect
import re
from dataclasses import asdict

import pytest
import typer
import yaml
from support.manual import PAGES, ROOT, blocks, commands, manuals, write_clinical_workbook

import dcbm
from dcbm.cli.main import app
from dcbm.training.settings import train_config
from dcbm.tune.files import load_definition

MANUALS = manuals()


@pytest.fixture(params=MANUALS)
def pages(request):
    return MANUALS[request.param].values()


def test_every_command_in_the_docs_parses(pages):
    root = typer.main.get_command(app)
    lines = [words for page in pages for _, text in blocks(page, "sh", "console") for words in commands(text)]
    assert len(lines) > 40
    for words in lines:
        command = root
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("dcbm", words)


def test_every_python_call_in_the_docs_fits_its_signature(pages):
    nodes = [node for page in pages for _, text in blocks(page, "python") for node in ast.walk(ast.parse(text))]
    calls = [
        node for node in nodes if isinstance(node, ast.Call) and re.fullmatch(r"dcbm\.\w+", ast.unparse(node.func))
    ]
    assert len(calls) > 5
    for call in calls:
        inspect.signature(getattr(dcbm, call.func.attr)).bind(*call.args, **{word.arg: word for word in call.keywords})


def test_every_sweep_file_in_the_docs_loads(pages):
    files = [text for page in pages for _, text in blocks(page, "yaml") if re.search("^space:", text, re.MULTILINE)]
    assert files
    for text in files:
        load_definition(yaml.safe_load(text))


def test_the_plan_that_a_release_shows_imports(tmp_path):
    write_clinical_workbook(tmp_path)
    (plan := tmp_path / "plan.yaml").write_text(blocks(MANUALS["0.2"]["data"], "yaml")[0][1])
    imported = dcbm.import_dataset(tmp_path / "clinical.xlsx", name="breast", plan=plan, workspace=tmp_path / "here")
    assert sorted(imported.classes) == ["benign", "malignant"]


def test_the_one_example_of_a_release_that_stops_says_its_upgrade_step():
    assert 'decoupler="none")' in MANUALS["0.2"]["importance"]
    with pytest.raises(dcbm.DCBMError, match="head=logits"):
        train_config({"decoupler": "none"})
    assert re.search(r"`decoupler.*head=logits", MANUALS["today"]["CHANGELOG"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_tables_of_settings_have_the_real_defaults():
    pages = [(ROOT / "docs" / name).read_text() for name in ("training.md", "logits-head.md")]
    tables = "".join(page.partition("## Settings")[2].partition("\n## ")[0] for page in pages)
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| ?([^\s|]*) \|", tables, re.MULTILINE)
    usual, plain = asdict(train_config({})), asdict(train_config({}, plain=True))
    real = [(name, str(usual[name]), str(plain[name]) * (plain[name] != usual[name])) for name in usual]
    assert sorted(rows) == sorted(real)


def test_the_benchmarks_import_names_that_exist():
    nodes = [node for script in ROOT.glob("benchmarks/*.py") for node in ast.walk(ast.parse(script.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("dcbm")]
    assert len(imports) > 50
    for node in imports:
        exec(ast.unparse(node), {})
