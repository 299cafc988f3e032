import ast
import csv
import inspect
import re
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest
import typer
from support.command import dcbm_command
from support.tiny import picture, write_backbone

import dcbm
from dcbm.cli.main import app
from dcbm.method.config import PLAIN, TrainConfig

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    lines = re.findall(r"^(?:\$ )?(?:\S*/)?dcbm (.*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_every_command_in_the_docs_parses():
    root = typer.main.get_command(app)
    lines = [words for page in PAGES for _, text in blocks(page, "sh", "console") for words in commands(text)]
    assert len(lines) > 40
    for words in lines:
        command = root
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("dcbm", words)


def test_every_python_call_in_the_docs_fits_its_signature():
    nodes = [node for page in PAGES for _, text in blocks(page, "python") for node in ast.walk(ast.parse(text))]
    calls = [
        node for node in nodes if isinstance(node, ast.Call) and re.fullmatch(r"dcbm\.\w+", ast.unparse(node.func))
    ]
    assert len(calls) > 5
    for call in calls:
        inspect.signature(getattr(dcbm, call.func.attr)).bind(*call.args, **{word.arg: word for word in call.keywords})


@pytest.mark.parametrize("name", ["method.md", "importance.md"])
def test_examples_that_need_no_workspace_run(name):
    scope = {}
    exec(blocks(ROOT / "docs" / name, "python")[0][1], scope)
    assert scope["dcbm"] is dcbm


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_table_of_settings_has_the_real_defaults():
    table = (ROOT / "docs" / "training.md").read_text().partition("## Settings")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| ?([^\s|]*) \|", table, re.MULTILINE)
    assert rows == [(name, str(value), str(PLAIN.get(name, ""))) for name, value in asdict(TrainConfig()).items()]


def write_lesions():
    Path("photos").mkdir()
    Path("new-photos").mkdir()
    with Path("lesions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "diagnosis", "patient", "clinic", "veil", "network"])
        for row in range(120):
            network, veil = ["typical", "atypical", "absent"][row % 3], row % 4 == 0
            colour = {"typical": "green", "atypical": "red", "absent": "blue"}[network]
            Path(f"photos/{row:03}.jpg").write_bytes(picture(colour, bar=veil, seed=row))
            diagnosis = "melanoma" if network == "atypical" else "nevus"
            table.writerow(
                [
                    f"photos/{row:03}.jpg",
                    diagnosis,
                    f"P{row // 2}",
                    ["north", "south"][row // 60],
                    "yes" if veil else "no",
                    network,
                ]
            )
    Path("new-photos/1.jpg").write_bytes(picture(seed=1000))


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dcbm.data.backbones.DEFAULT_BACKBONE", write_backbone(tmp_path / "backbone"))
    write_lesions()
    for language, text in blocks(ROOT / "docs" / "tutorial.md", "sh", "python") + blocks(ROOT / "README.md", "python"):
        if language == "python":
            exec(text, {})
        for words in commands(text):
            if words != ["serve"]:  # it runs until it is stopped, and has tests of its own
                outcome = dcbm_command(*words)
                assert outcome.code == 0, (words, outcome.err)
    assert dcbm.load("lesions").version == 2
    assert Path("report.html").exists()
