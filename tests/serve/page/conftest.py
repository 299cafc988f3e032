"""One replica without Ray, behind a link that can be cut, and Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.browser import Link, chromium, obedient_copy, visit
from support.service import application, force_release, serving
from support.tiny import QUICK

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import save_dataset
from dcbm.store.workspace import open_workspace

MARKUP = "<img src=x onerror=alert(1)>"
AWKWARD = [MARKUP, "Café_bird", "001.Black_footed_Albatross", "067.Anna_Hummingbird", "HER2+", "HER2-"]


@pytest.fixture(scope="session")
def path(released, tmp_path_factory):
    """With `traits`, and `wide`, which has 112 concepts and 200 classes, some with awkward names."""
    path, tiny = obedient_copy(released, tmp_path_factory.mktemp("page")), released.dataset
    concepts = [Concept(f"has_part_{at // 4}::shade_{at % 4}") for at in range(109)]
    concepts += [Concept(MARKUP, model_labelled=True), Concept("__proto__"), Concept("long" * 50)]
    wide = replace(
        tiny,
        name="wide",
        classes=[*AWKWARD, *map(str, range(200 - len(AWKWARD)))],
        concepts=concepts,
        labels=np.arange(240) % 200,
        concept_values=np.random.default_rng(0).integers(2, size=(240, 112), dtype=np.int8),
        splits=np.array(["train"] * 200 + ["val"] * 40),
    )
    save_dataset(open_workspace(path), wide)
    options = QUICK | {"backbone": released.backbone, "workspace": path, "rectifier": "bayes"}
    with pytest.MonkeyPatch.context() as patch:
        # Random concepts would all be unseen, and the page would have no answers to rank or to suspect.
        patch.setattr("dcbm.models.summary.find_unseen", lambda *_: torch.zeros(112, dtype=torch.bool))
        dcbm.train("wide", intervention_values="percentiles", **options)
    for name in ("traits", "wide"):
        force_release(path, name, 1)
    return path


@pytest.fixture(scope="module")
def link(path):
    return Link(application(path, access_log=False))


@pytest.fixture(scope="module")
def served(link):
    with serving(link) as url:
        yield url


@pytest.fixture
def url(served, link, path):
    """Each test starts with a sound link and nobody's work."""
    link.mend()
    for folder in ("reviews", "unsaved", "worklists"):
        shutil.rmtree(path / folder, ignore_errors=True)
    return served


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def client(url):
    with dcbm.Client(url, "tiny") as client:
        yield client


@pytest.fixture
def start(browser, url):
    """The first screen, for the reviewer A."""
    with visit(browser, url) as page:
        yield page
