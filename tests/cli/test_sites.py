"""One move to a new site, through the commands. The model takes vectors, except where reviews need pictures."""

import csv
import json
import shutil

import httpx
import numpy as np
import pytest
from support.command import dcbm_command
from support.service import local_service
from support.tiny import picture
from support.waiting import eventually

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.reviews.pictures import Picture
from dcbm.reviews.readings import Readings
from dcbm.reviews.records import draft_review
from dcbm.reviews.vocabulary import vocabulary
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace

SETTINGS = {"epochs": 6, "hidden_dim": 0, "implicit_dim": 8, "cross_fit": 3}


def patients(count, ill=0.4, seed=0, dimmer=0.0):
    """A dimmer scanner makes everyone look healthier, and adds a glare of its own."""
    random = np.random.default_rng(seed)
    is_ill = random.random(count) < ill
    sign = random.random(count) < np.where(is_ill, 0.8, 0.15)
    features = random.normal(size=(count, 8)).astype(np.float32) + 3
    features[:, :3] += np.column_stack([1.5 * is_ill - dimmer, 2.5 * sign - dimmer, np.full(count, 3 * dimmer)])
    return features, is_ill, sign


class Clinics:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "workspace"
        features, is_ill, sign = patients(1500)
        features[:300] = patients(1500, dimmer=1.2)[0][:300]
        scanners = ["dim"] * 300 + ["a", "b"] * 600
        self.imported("three", features, is_ill, "--metadata", "scanner", sign=sign, scanner=scanners)
        self.imported("home", *patients(1500)[:2], sign=sign)
        for name in ("three", "home"):
            dcbm.train(name, min_recall={"ill": 0.9}, promote=True, workspace=self.path, **SETTINGS)

    def imported(self, name, features, is_ill, *flags, **columns):
        np.save(vectors := self.folder / f"{name}.npy", features)
        with (table := self.folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [["label", *columns], *zip(np.where(is_ill, "ill", "well"), *columns.values(), strict=True)]
            )
        return self.command("import", table, "--features", vectors, "--name", name, *flags)

    def files(self, name, features):
        (folder := self.folder / name).mkdir()
        for row, vector in enumerate(features):
            np.save(folder / f"{row:04}.npy", vector)
        return folder

    def command(self, *arguments):
        done = dcbm_command(*arguments, "--workspace", self.path)
        assert done.code == 0, done.err
        return done.out

    def json(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    return Clinics(tmp_path_factory.mktemp("clinics"))


def test_a_test_set_needs_no_concepts_and_only_one_class(clinics):
    features, is_ill, _ = patients(200, ill=1, seed=1)
    assert "200 test" in clinics.imported("positives", features, is_ill, "--test-only")
    scores = clinics.json("evaluate", "home", "--dataset", "positives")
    assert (scores["rows"], scores["concept_accuracy"]) == (200, None)
    assert scores["label_accuracy"] == pytest.approx(0.9, abs=0.07)
    assert "Sensitivity" not in clinics.command("evaluate", "home", "--dataset", "positives")


def test_leaving_out_each_scanner_finds_the_one_where_the_recall_fails(clinics, tmp_path):
    scores = clinics.json("evaluate", "three", "--folds-by", "scanner")
    worst, *others = scores["sites"]
    assert (worst["value"], worst["rows"], len(others)) == ("dim", 300, 2)
    assert (
        worst["intervals"]["case_recall:ill"][1] < 0.9 < min(own["intervals"]["case_recall:ill"][1] for own in others)
    )
    assert any("without scanner dim" in caution for caution in scores["cautions"])
    card = dcbm.write_report("three", folds_by="scanner", output=tmp_path / "card.md", workspace=clinics.path)
    assert (tmp_path / "card.md").read_text().partition("## Sites")[2].split("\n| ")[2].startswith("dim | 300 |")
    report = dcbm.write_report("three", folds_by="scanner", seeds=1, output=tmp_path, workspace=clinics.path)
    assert ("Sites" in card.sections, "sites" in report.sections) == (True, True)
    with pytest.raises(DCBMError, match="--metadata"):
        dcbm.evaluate("three", folds_by="hospital", workspace=clinics.path)


def test_at_a_stated_prevalence_probabilities_and_precisions_are_right_and_the_recall_holds(clinics, tmp_path):
    path = shutil.copytree(clinics.path, tmp_path / "workspace")
    done = dcbm_command("threshold", "home", "--prevalence", "ill=0.03", "--promote", "--workspace", path)
    assert done.code == 0, done.err
    features, is_ill, _ = patients(12_000, ill=0.03, seed=2)
    before, after = (dcbm.load(f"home@{version}", workspace=path) for version in (1, 2))
    chances = [
        model.bundle.model.predict(model.extract(list(map(model.prepare, features)))) for model in (before, after)
    ]
    assert chances[0].logits.softmax(1)[:, 0].mean() > 0.15
    assert chances[1].logits.softmax(1)[:, 0].mean() == pytest.approx(0.03, abs=0.005)
    assert chances[1].explanation.logits.softmax(1)[:, 0].mean() == pytest.approx(0.03, abs=0.01)
    said = chances[1].labels.numpy() == 0
    assert said[is_ill].mean() == pytest.approx(0.9, abs=0.05)
    scores = dcbm.evaluate("home", workspace=path)
    assert scores.classes[0].prevalence == pytest.approx(0.03)
    low, high = scores.intervals["precision:ill"]
    assert low < is_ill[said].mean() < high < 0.3
    benefit = next(one for one in scores.operating_points[0].net_benefit if one.threshold == 0.03)
    assert benefit.treating_all == pytest.approx(0, abs=1e-6)
    assert 0.01 < benefit.model < 0.03
    assert dcbm.train("home", workspace=path, **SETTINGS).config["prevalence"] == {"ill": 0.03}
    lifted = dcbm.load(dcbm.set_thresholds("home", prevalence={"ill": 0}, workspace=path).model, workspace=path)
    assert lifted.predict(features[0]).probabilities == before.predict(features[0]).probabilities


@pytest.mark.parametrize(
    ("shares", "words"),
    [({"il": 0.1}, "'ill'"), ({"ill": 3}, "between 0 and 1"), ({"ill": 0.1, "well": 0.1}, "add up to 20")],
)
def test_a_prevalence_that_cannot_be_is_refused(clinics, shares, words):
    with pytest.raises(DCBMError, match=words):
        dcbm.set_thresholds("home", prevalence=shares, workspace=clinics.path)


def test_a_new_look_is_told_from_a_new_mix_and_from_nothing_new(clinics):
    same = clinics.json("shift", "home", clinics.files("same", patients(400, seed=3)[0]))
    assert (same["shifted"], same["after_images"], same["concepts"]) == (False, None, [])
    ill = clinics.json("shift", "home", clinics.files("ill", patients(400, ill=0.9, seed=4)[0]))
    assert (ill["look_changed"], ill["mix_changed"], ill["concepts"][0]["name"]) == (False, True, "sign")
    said = clinics.command("shift", "home", clinics.files("dim", patients(400, seed=5, dimmer=1.2)[0]))
    assert "The images look different" in said
    with pytest.raises(DCBMError, match="at least 50 images"):
        dcbm.check_shift("home", clinics.files("few", patients(20)[0]), workspace=clinics.path)


def test_adapting_restores_the_recall_and_the_calibration_from_local_rows_alone(clinics):
    features, is_ill, sign = patients(4200, ill=0.25, seed=6, dimmer=1.2)
    clinics.imported("north", features[:200], is_ill[:200], "--test-only", sign=sign[:200])
    said = clinics.command("adapt", "home", "north", "--promote")
    assert "On the site's 200 rows" in said
    assert "home-north@1 is in production" in said
    recalls = {}
    for name in ("home", "home-north"):
        model = dcbm.load(name, workspace=clinics.path)
        answer = model.bundle.model.predict(model.extract(list(map(model.prepare, features[200:]))))
        recalls[name] = (answer.labels.numpy() == 0)[is_ill[200:]].mean()
    assert recalls["home"] < 0.75 < 0.82 < recalls["home-north"]
    assert answer.logits.softmax(1)[:, 0].mean() == pytest.approx(0.25, abs=0.06)
    assert dcbm.set_thresholds("home-north", error_level=0.1, workspace=clinics.path).summary.validation_rows == 200
    with pytest.raises(DCBMError, match="already"):
        dcbm.adapt("home", "home", workspace=clinics.path)


def test_blind_reviews_of_a_random_sample_show_a_broken_promise_and_no_other_review_counts(moles, tmp_path):
    path, folder = shutil.copytree(moles.path, tmp_path / "workspace"), tmp_path / "new"
    store = open_workspace(path)
    model = dcbm.set_thresholds("moles", min_recall={"melanoma": 0.6}, workspace=path).model
    folder.mkdir()
    for seed in range(60):
        (folder / f"{seed}.png").write_bytes(picture("green", seed=9000 + seed))
    with pytest.raises(DCBMError, match="--sample"):
        dcbm.check_promises(model, workspace=path)
    drawn = dcbm_command("queue", model, folder, "--sample", "40", "--worklist", "audit", "--workspace", path)
    assert "has 40 images" in drawn.out
    assert "nevus" not in drawn.out
    worklist, about = Worklist(store, "moles", "audit"), vocabulary(store, "moles")
    assert worklist.read().blind

    def review(items, blind):
        for item in items:
            image = Picture.of(worklist.picture(item.image), about.rendering)
            draft = draft_review(about, "r", image, label="melanoma", concepts={}, reviewer="reader")
            readings = Readings(store, "moles", "reader")
            readings.save(*draft, readings.read(item.image).stamp, blind=blind)
        return dcbm.check_promises(model, workspace=path)

    items = worklist.read().items
    assert review(items[:10], blind=False).cases == 0
    (early,) = review(items[10:11], blind=True).promises
    assert (early.cases, early.verdict) == (1, "open")
    assert early.more_reviews > 0
    found = review(items[11:], blind=True)
    assert (found.cases, found.promises[0].verdict, found.prevalence[0].share) == (30, "broken", 1)
    assert "A promise is broken" in dcbm_command("check", model, "--workspace", path).out

    dcbm.promote(model, force=True, workspace=path)
    with local_service(path) as url, httpx.Client(base_url=url, trust_env=False) as http:
        alarm = 'dcbm_promise_broken{kind="recall",model="moles",name="melanoma",version="2"} 1.0'
        eventually(lambda: alarm in http.get("/metrics").text, 60)


def test_a_site_that_numbers_its_patients_as_home_does_is_refused_before_training_unless_they_are_others(clinics):
    for name, seed in (("east", 7), ("west", 8)):
        features, is_ill, sign = patients(200, seed=seed, dimmer=0.5 * (name == "west"))
        ids = [f"p{row // 2}" for row in range(200)]
        clinics.imported(name, features, is_ill, *["--test-only"] * (name == "west"), sign=sign, patient=ids)
    dcbm.import_dataset(
        clinics.folder / "east.csv",
        features=clinics.folder / "east.npy",
        name="all",
        test_share=0,
        workspace=clinics.path,
    )
    dcbm.train("all", promote=True, workspace=clinics.path, **SETTINGS)
    refused = dcbm_command("adapt", "all", "west", "--workspace", clinics.path)
    assert "--other-subjects" in refused.err
    assert not [*clinics.path.glob("*/all-west")]

    said = clinics.command("adapt", "all", "west", "--other-subjects", "--name", "all")
    assert "On the site's 200 rows" in said
    assert "every validation row" not in dcbm_command("promote", "all@2", "--workspace", clinics.path).err
    joined = load_dataset(open_workspace(clinics.path), "all-west")
    assert len(set(joined.subjects)) == 200
    assert [joined.subjects[row] for row in joined.rows_of("val")] == ids
