"""Runs the manual's examples as they are printed, on the tutorial's data, a tiny backbone and short training."""

import json
import shutil
import subprocess
from contextlib import chdir
from dataclasses import asdict

import pytest
from dcbm.method.families.dcbm import DCBMOnValues
from support.command import dcbm_command
from support.manual import PAGES, ROOT, blocks, commands, write_lesions, write_other_files
from support.phrase_model import write_phrase_model
from support.service import local_service
from support.tiny import SMALL, write_backbone

import dcbm
from dcbm.cluster import ray_session
from dcbm.method.core.config import TrainConfig

pytestmark = pytest.mark.slow

PRINTED_URL = "http://127.0.0.1:8000"
TUTORIAL = ROOT / "docs" / "tutorial.md"
# An example that holds one of these is only parsed, in test_docs.py.
NOT_RUN = {
    "needs a cluster or a bucket": ("--address", "labels.csv"),
    "needs a published dataset": ("birds", "blood"),
    "serves until it is stopped: tests/serve/test_live.py, tests/cli/test_running.py": ("serve", "run"),
    "takes minutes; a smaller one is in tests/report/test_studies.py": ("--experiments",),
    "takes minutes; a smaller one is in tests/api/test_importance.py": ("shortcut@1", '"shortcut"'),
}
NOTHING_MORE_TO_RUN = {
    "tutorial",
    "CONTRIBUTING",
    "architecture",
    "benchmarks",
    "clusters",
    "formats",
    "limits",
    "monitoring",
    "page",
    "reference",
    "scaling",
}
EXCUSES = {word for words in NOT_RUN.values() for word in words}


def run_examples(page, url=PRINTED_URL):
    """Returns how many ran."""
    ran, scope = 0, {"dcbm": dcbm}
    for language, printed in blocks(page, "sh", "console", "python"):
        text = printed.replace(PRINTED_URL, url)
        if language == "python" and not any(word in text for word in EXCUSES if not word.isalpha()):
            exec(text, scope)
            ran += 1
        for words in filter(EXCUSES.isdisjoint, commands(text)):
            outcome = dcbm_command(*words, *["--phrase-model=siglip"] * ("--phrases" in words))
            assert outcome.code == 0, (words, outcome.err)
            ran += 1
        for words in commands(text, "curl"):
            if url in words[-1]:
                assert json.loads(subprocess.check_output(["curl", "-sS", "--fail", "--noproxy", "*", *words]))
                ran += 1
    return ran


@pytest.fixture(scope="module")
def after_the_tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    write_lesions(folder)
    write_other_files(folder)
    write_phrase_model(folder / "siglip")
    brief = (asdict(TrainConfig(**SMALL | {"epochs": 4})) | {"head": "auto"}).values()
    with pytest.MonkeyPatch.context() as patch, ray_session(cpus=2):
        patch.setattr("dcbm.backbones.backbone.DEFAULT_BACKBONE", write_backbone(folder / "backbone"))
        patch.setattr(TrainConfig.__init__, "__defaults__", tuple(brief))
        patch.setattr(DCBMOnValues, "defaults", {"batch_size": 128, "hidden_dim": 0})
        with chdir(folder):
            assert run_examples(TUTORIAL) > 15
        yield folder


def test_the_tutorial_ends_with_a_swept_model_in_production(after_the_tutorial):
    assert dcbm.load("lesions", workspace=after_the_tutorial / "dcbm-workspace").version == 2
    assert (after_the_tutorial / "report.html").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem not in NOTHING_MORE_TO_RUN], ids=lambda p: p.stem)
def test_the_examples_of_a_page_run(page, after_the_tutorial, tmp_path):
    folder = shutil.copytree(after_the_tutorial, tmp_path / "copy")
    if page.stem == "data":
        write_lesions(folder, benign=("nevus", "blue nevus", "other"))
    with chdir(folder), local_service(folder / "dcbm-workspace") as url:
        assert run_examples(page, url)
