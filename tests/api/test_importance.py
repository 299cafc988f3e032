"""Betting tests of stored models, from Python, from the command and in the report."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.phrase_model import write_phrase_model
from support.tiny import CLASSES, TinyWorkspace, picture, store_dataset
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.data.dataset import save_dataset
from dcbm.data.demo.flowers import MARK_COLUMN, write_demo
from dcbm.importance.inputs import Inputs, Question
from dcbm.importance.inputs import examine as examine_arrays
from dcbm.importance.records import stored_findings
from dcbm.importance.settings import Settings
from dcbm.importance.targets import Target, held_out_images
from dcbm.models.bundles import load_bundle
from dcbm.report.importance import importance_section
from dcbm.report.page import _PAGES

ODD_NAME = "<b>$site$</b>"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("importance"))
    workspace.train(promote=True)
    workspace.train(method="joint", name="joint")
    fresh = store_dataset(workspace.store, "fresh", rows=400, seed=1)
    metadata = {
        ODD_NAME: ["north" if label == CLASSES.index("blue") else "south" for label in fresh.labels],
        "never": ["no"] * 400,
        "serial": [str(row) for row in range(400)],
    }
    splits = np.array(["train", "val", "test", "test", "test"] * 80)
    save_dataset(workspace.store, replace(fresh, subjects=None, splits=splits, metadata=metadata))
    return workspace


def examine(tiny, model="tiny", **options):
    defaults = {"classes": "blue", "dataset": "fresh", "shuffles": 5, "workspace": tiny.path}
    return dcbm.concept_importance(model, **defaults | options)


def command(tiny, *arguments):
    options = ["--dataset", "fresh", "--shuffles", "5", "--workspace", str(tiny.path)]
    return CliRunner().invoke(app, ["importance", "tiny", *arguments, *options], catch_exceptions=False).stdout


def test_a_class_depends_on_its_concept_and_the_result_is_stored(tiny):
    findings = examine(tiny)
    assert {found.concept: found.verdict for found in findings}["colour=blue"] == "important"
    run, stored = next(stored_findings(tiny.store, "tiny", 1))
    assert (run.dataset, run.test, run.head, run.sampler, stored) == ("fresh@2", "global", "full", None, findings)


def test_each_head_is_a_predictor_of_its_own(tiny):
    results = [examine(tiny, head=head) for head in ("full", "explicit", "implicit")]
    assert results[0] != results[1] != results[2] != results[0]
    assert examine(tiny, "joint@1", head="explicit") == examine(tiny, "joint@1")


@pytest.fixture(scope="module")
def default(tiny):
    return tiny.train_default(name="default")


def test_each_value_of_a_group_has_a_score_of_its_own(tiny, default):
    for colour, label in (("red", "red plain"), ("green", "green"), ("blue", "blue")):
        verdicts = {found.concept: found.verdict for found in examine(tiny, default, classes=label)}
        assert verdicts[f"colour={colour}"] == "important"
        assert "constant" not in verdicts.values()


def test_a_groups_value_is_not_tested_given_the_other_values():
    own, other = np.random.default_rng(0).normal(size=(2, 1000))
    inputs = Inputs(np.tanh(own), scores=np.column_stack([own, -own, other]), attributes=["size", "size", "spot"])
    findings = examine_arrays(inputs, Question("conditional"), Settings(shuffles=20))
    assert {found.concept: found.verdict for found in findings} == {
        "0": "important",
        "1": "important",
        "2": "not_shown",
    }


def test_the_default_models_implicit_head_is_its_own_and_may_be_absent(tiny, default):
    bundle = load_bundle(tiny.store, default)
    model, features = bundle.model, torch.randn(5, bundle.manifest.backbone.width)
    before = model.implicit_logits(features)
    for member in model.members:
        member.concept_layer.weight.neg_()
    assert model.implicit_logits(features).equal(before)
    assert examine(tiny, default, head="implicit") != examine(tiny, default)
    with pytest.raises(dcbm.DCBMError, match="has no implicit head"):
        examine(tiny, tiny.train_default(name="narrow", implicit_dim=0, epochs=1), head="implicit")


def rendered(tiny, name):
    return _PAGES.get_template("importance.html").render(importance=importance_section(tiny.store, name, 1))


def test_probes_learn_metadata_columns(tiny):
    findings = examine(tiny, bank="probes", concepts=[ODD_NAME, "never"])
    assert {found.concept: found.verdict for found in findings} == {
        f"{ODD_NAME}=north": "important",
        f"{ODD_NAME}=south": "important",
        "never": "constant",
    }
    section = rendered(tiny, "tiny")
    assert "<svg" in section
    assert "&lt;b&gt;$site$&lt;/b&gt;=north" in section.partition("</svg>")[0]
    assert "<b>" not in section
    assert "cannot be tested" in section


def test_the_report_shows_the_newest_answer_to_a_question_once(tiny):
    model = tiny.train(name="reported")
    assert importance_section(tiny.store, "reported", 1) is None
    for shuffles in (2, 3):
        examine(tiny, model, shuffles=shuffles, rounds=5)
    section = rendered(tiny, "reported")
    assert section.count("<h3>") == 1
    assert "3 shuffles of 5 rounds" in section
    assert "Too few rows" in section


def test_the_local_test_takes_the_predicted_class(tiny, tmp_path):
    (tmp_path / "green.png").write_bytes(picture("green", seed=9999))
    findings = json.loads(
        command(tiny, "--test", "local", "--image", str(tmp_path / "green.png"), "--given", "0", "--json")
    )
    assert {found["label"] for found in findings} == {"green"}
    assert {found["concept"]: found["rejected"] for found in findings}["colour=green"]


def test_tested_rows_are_unseen_and_one_for_each_subject(tiny):
    bundle, dataset = load_bundle(tiny.store, "tiny"), tiny.dataset
    subject_of = dict(zip(dataset.images, dataset.subjects, strict=True))
    _, tested = held_out_images(tiny.store, Target(bundle, dataset), seed=0)
    assert sorted(map(subject_of.get, tested)) == sorted({dataset.subjects[row] for row in dataset.rows_of("test")})
    resplit = replace(dataset, name="resplit", subjects=None, splits=np.full(len(dataset.images), "test"))
    _, tested = held_out_images(tiny.store, Target(bundle, resplit), seed=0)
    assert set(tested) == {
        image for image, split in zip(dataset.images, dataset.splits, strict=True) if split != "train"
    }


def test_the_command_lists_every_class_and_explains_its_verdicts(tiny):
    findings = json.loads(command(tiny, "--json"))
    assert len(findings) == 20
    assert {"concept", "rejected", "rejection_rate", "rejection_time"} <= findings[0].keys()
    table = command(tiny, "--class", "blue", "--test", "conditional", "--concepts", "colour", "--rounds", "10")
    assert "blue: 0 of 3 shown to be important, in 10 rounds" in table
    assert "too few rows: there are too few" in table


def test_the_command_compares_two_models(tiny):
    (same,) = json.loads(command(tiny, "--class", "blue", "--against", "tiny@1", "--json"))
    assert (same["concepts"], same["rank_agreement"], same["verdict_agreement"]) == (5, pytest.approx(1), 1)
    assert "Only joint@1" in command(tiny, "--class", "blue", "--against", "joint@1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "bleu"}, "Unknown class 'bleu'. Did you mean 'blue'"),
        ({"concepts": "color"}, "Did you mean 'colour'"),
        ({"model": "joint@1", "head": "implicit"}, "has no implicit head"),
        ({"head": "both"}, "Unknown head"),
        ({"bank": "cav"}, "Unknown bank"),
        ({"bank": "phrases"}, "--phrases FILE"),
        ({"phrase_model": "some/model"}, "--phrases FILE"),
        ({"bank": "probes", "concepts": "serial"}, "400 values"),
        ({"test": "local", "image": "absent.png"}, "absent.png cannot be read"),
        ({"scores": np.ones((3, 3))}, "scores="),
    ],
)
def test_bad_input(tiny, options, message):
    with pytest.raises(dcbm.DCBMError, match=message):
        examine(tiny, **options)


@pytest.mark.slow
def test_phrases_are_a_bank_and_are_marked(tiny, tmp_path):
    (tmp_path / "phrases.txt").write_text("a red square\na blue square\n")
    (tmp_path / "blue.png").write_bytes(picture("blue", seed=9999))
    options = ["--phrases", str(tmp_path / "phrases.txt"), "--phrase-model", write_phrase_model(tmp_path / "model")]
    assert "a red square (model-labelled)" in command(tiny, *options, "--class", "blue")
    local = json.loads(command(tiny, *options, "--test", "local", "--image", str(tmp_path / "blue.png"), "--json"))
    assert sorted(found["concept"] for found in local) == ["a blue square", "a red square"]
    assert "a red square (model-labelled)" in rendered(tiny, "tiny")


@pytest.mark.slow
def test_ray_gives_the_same_findings(shared_ray, tiny):
    scores = np.random.default_rng(0).normal(size=(300, 20))
    arrays = {"embeddings": scores, "bank": np.eye(20), "test": "local", "image": 0, "shuffles": 2}
    runs = [
        lambda ray: examine(tiny, classes=None, ray=ray),
        lambda ray: examine(tiny, test="conditional", ray=ray),
        lambda ray: dcbm.concept_importance(lambda rows: rows[:, 0], ray=ray, **arrays),
    ]
    for run in runs:
        assert [found.e_value for found in run(True)] == pytest.approx([found.e_value for found in run(False)])


@pytest.mark.slow
def test_a_planted_shortcut_is_found_only_in_the_model_that_learnt_it(tmp_path):
    """A smaller benchmarks/importance_shortcut.py."""
    place = {"workspace": tmp_path / "workspace"}
    drawings = {"shortcut": ("corona", 320, 0), "control": ("random", 320, 0), "audit": ("random", 1200, 1)}
    for name, (shortcut, rows, seed) in drawings.items():
        table = write_demo(tmp_path / name, rows=rows, seed=seed, shortcut=shortcut)
        dcbm.import_dataset(table, name=name, metadata=MARK_COLUMN, **place)
    question = {"head": "implicit", "classes": "corona", "bank": "probes", "concepts": MARK_COLUMN, "dataset": "audit"}
    for name, verdict in (("shortcut", "important"), ("control", "not_shown")):
        model = dcbm.train(name, backbone="timm/resnet18.a1_in1k@112px", **place).model
        assert [found.verdict for found in dcbm.concept_importance(model, **question, **place)] == [verdict]


def test_new_images_of_training_subjects_are_tested_only_as_other_peoples(tiny):
    later = store_dataset(tiny.store, "later", rows=120, seed=7)
    subjects = [f"Subject {4 * (row // 2):03}" for row in range(120)]  # each one trained on
    save_dataset(tiny.store, replace(later, subjects=subjects[:60] * 2, splits=np.full(120, "test")))
    with pytest.raises(dcbm.DCBMError, match="--other-subjects"):
        examine(tiny, dataset="later")
    assert examine(tiny, dataset="later", other_subjects=True)
