"""What `dcbm run` shows and asks first. A missing sweep file ends each run right after its import."""

import os
import pty
import sys
from contextlib import contextmanager, redirect_stderr
from unittest.mock import patch

import psutil
import pytest
from support.command import dcbm_command
from support.sheets import Desk

from dcbm.cli.columns import settle_columns
from dcbm.data.dataset import load_dataset
from dcbm.options.importing import ImportOptions

VERDICTS = ["benign", "benign", "malignant", "malignant"] * 6


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def lesions(desk, **columns):
    return desk.table(rows=24, veil=["yes", "no", "no"] * 8, **columns)


def run_arguments(desk, table):
    return ["run", table, "--name", "pets", "--exit", "--config", desk.folder / "none", "--workspace", desk.workspace]


@contextmanager
def terminal(typed):
    """This process's stdin and stderr on a terminal, at which `typed` waits."""
    keyboard, device = pty.openpty()
    os.write(keyboard, typed.encode() + b"\x04" * 3)  # a further question meets the end of input
    stdin, stderr = os.fdopen(device), os.fdopen(os.dup(device), "w")
    with stdin, stderr, patch("sys.stdin", stdin), redirect_stderr(stderr):
        yield
    os.close(keyboard)


def test_at_a_terminal_the_answers_decide_the_dataset(desk):
    diagnoses = ["cyst", "adenoma", "ductal", "lobular"] * 6
    later = {"biopsy": ["yes", "no"] * 12, "treated": ["no", "yes"] * 12}
    table = lesions(desk, label=None, Diagnosis=diagnoses, Classification=VERDICTS, **later)
    keyboard, device = pty.openpty()
    command = [sys.executable, "-m", "dcbm", *run_arguments(desk, table)]
    process = psutil.Popen(command, stdin=device, stdout=device, stderr=device)
    os.close(device)
    os.write(keyboard, b"\n3\n2\n\ny\n\x04")  # no guess to accept, no such column, the label, and two concepts
    screen = b""
    try:
        while text := os.read(keyboard, 4096):
            screen += text
    except OSError:  # how Linux says that the other end has closed
        pass
    finally:
        os.close(keyboard)
        process.wait(60)
    assert b"Concepts: veil, treated" in screen
    assert b"--label-column Classification --concepts veil,treated" in screen
    dataset = load_dataset(desk.store, "pets")
    assert dataset.classes == ["benign", "malignant"]
    assert [concept.name for concept in dataset.concepts] == ["veil", "treated"]


@pytest.mark.parametrize(
    ("typed", "given", "added"),
    [
        ("\n\n", {}, {"label_column": "label"}),
        ("OUTCOME\ny\n", {}, {"label_column": "outcome", "concepts": ["veil", "label"]}),
        ("y\n", {"label_column": "label", "ignore": ["veil"]}, {"concepts": ["outcome"]}),
        ("", {"label_column": "label", "concepts": ["outcome"]}, {}),
        ("", {"metadata": ["outcome"]}, {}),
    ],
)
def test_only_what_is_a_guess_is_asked(desk, typed, given, added):
    table = lesions(desk, outcome=VERDICTS)
    with terminal(typed):
        assert settle_columns([table], "pets", str(desk.workspace), ImportOptions(**given)) == added
    assert not desk.workspace.exists()


def test_a_plan_answers_for_later_runs_too(desk):
    table = lesions(desk, outcome=VERDICTS)
    desk.save(table, plan=desk.plan("columns: {label: label, outcome: concept}"))
    with terminal(""):
        assert settle_columns([table], "pets", str(desk.workspace), ImportOptions()) == {}


def test_without_a_terminal_the_guess_is_shown_before_any_image_is_read(desk):
    table = lesions(desk, outcome=VERDICTS)
    desk.write("5.png", b"no picture")
    outcome = dcbm_command(*run_arguments(desk, table))
    assert outcome.err.startswith("Label:    label\nConcepts: veil\n")
    assert outcome.code == 2
    assert "'5.png' is not a JPEG" in outcome.err
