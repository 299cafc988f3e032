"""Runs the examples of today's manual and of each release's as they are printed, with a tiny backbone and model.

Each page starts from what its manual's tutorial leaves. A release's page does not run again if a later manual has all
of its examples, in the same order.
"""

import json
import shutil
import subprocess
from contextlib import chdir
from functools import cache

import pytest
from support.command import dcbm_command
from support.manual import ROOT, blocks, commands, manuals, write_lesions, write_other_files
from support.phrase_model import write_phrase_model
from support.service import local_service
from support.tiny import write_backbone

import dcbm
from dcbm.method.dcbm.family import ValueFamily
from dcbm.method.families import FAMILIES

MANUALS = manuals()
PRINTED_URL = "http://127.0.0.1:8000"
# An example that holds one of these is only parsed, in test_docs.py. Each has its reason, and a test of the same thing.
NOT_RUN = [
    (("--address", "labels.csv"), "needs a cluster or a bucket", None),
    (("birds", "blood"), "needs a published dataset", None),
    (("lungs", "lungs-north", "lungs-north@1", "north"), "needs several sites' cases", "tests/cli/test_sites.py"),
    (("wounds",), "needs someone to label its images", "tests/serve/page/test_first_labels.py"),
    (("facebook/dinov2-small",), "extracts with several pretrained backbones", "tests/tune/test_encoders.py"),
    (("serve",), "serves until it is stopped", "tests/serve/test_live.py"),
    (("run", "demo"), "serves until it is stopped", "tests/cli/test_run.py"),
    (("--experiments",), "trains for minutes", "tests/research/test_runs.py"),
    (("shortcut@1", '"shortcut"'), "needs a pretrained backbone, and minutes", "tests/api/test_importance.py"),
]
EXCUSES = {word for words, _, _ in NOT_RUN for word in words}


def examples(manual, page):
    """Those that can run, each as its program and its code or arguments."""
    found = []
    for language, text in blocks(MANUALS[manual].get(page, ""), "sh", "console", "python"):
        if language == "python" and not any(word in text for word in EXCUSES if not word.isalpha()):
            found.append(("python", text))
        found += [("dcbm", words) for words in commands(text) if EXCUSES.isdisjoint(words)]
        found += [("curl", words) for words in commands(text, "curl") if PRINTED_URL in words[-1]]
    return found


def is_within(some, others):
    remaining = iter(others)
    return all(example in remaining for example in some)


def newest_with(manual, page):
    """The newest manual that has all the examples of that page."""
    return next(other for other in MANUALS if is_within(examples(manual, page), examples(other, page)))


PAGES_TO_RUN = [
    (manual, page)
    for manual, pages in MANUALS.items()
    for page in pages
    if examples(manual, page) and newest_with(manual, page) == manual
]


def run_examples(manual, page, url=PRINTED_URL):
    scope = {"dcbm": dcbm}
    for program, example in examples(manual, page):
        if program == "python":
            exec(example.replace(PRINTED_URL, url), scope)
            continue
        words = [word.replace(PRINTED_URL, url) for word in example]
        if program == "curl":
            assert json.loads(subprocess.check_output(["curl", "-sS", "--fail", "--noproxy", "*", *words]))
        else:
            outcome = dcbm_command(*words, *["--phrase-model=siglip"] * ("--phrases" in words))
            assert outcome.code == 0, (words, outcome.err)


@pytest.fixture(scope="module")
def after_the_tutorial(shared_ray, tmp_path_factory):
    """Gives a function from a manual to the folder in which its tutorial has run."""
    backbone = write_backbone(tmp_path_factory.mktemp("backbone"))

    @cache
    def folder_of(manual):
        folder = tmp_path_factory.mktemp("tutorial")
        write_lesions(folder)
        write_other_files(folder)
        write_phrase_model(folder / "siglip")
        with chdir(folder):
            run_examples(manual, "tutorial")
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dcbm.backbones.fetching.DEFAULT_BACKBONE", backbone)
        patch.setattr(ValueFamily, "defaults", {**ValueFamily.defaults, "epochs": 4, "hidden_dim": 0})
        for family in (family for family in FAMILIES.values() if not isinstance(family, ValueFamily)):
            patch.setattr(family, "defaults", {**family.defaults, "epochs": 2, "hidden_dim": 8})
        yield lambda manual: folder_of(newest_with(manual, "tutorial"))


@pytest.mark.slow
@pytest.mark.parametrize("manual", MANUALS)
def test_the_tutorial_ends_with_a_swept_model_in_production(manual, after_the_tutorial):
    folder = after_the_tutorial(manual)
    assert dcbm.load("lesions", workspace=folder / "dcbm-workspace").bundle.manifest.sweep
    assert (folder / "report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("manual", "page"), [(manual, page) for manual, page in PAGES_TO_RUN if page != "tutorial"])
def test_the_examples_of_a_page_run(manual, page, after_the_tutorial, tmp_path):
    folder = shutil.copytree(after_the_tutorial(manual), tmp_path / "copy")
    if page == "data":
        write_lesions(folder, benign=("nevus", "blue nevus", "other"))
    with chdir(folder), local_service(folder / "dcbm-workspace") as url:
        run_examples(manual, page, url)


def test_the_tests_that_stand_in_for_examples_exist():
    assert [test for _, _, test in NOT_RUN if test and not (ROOT / test).exists()] == []
