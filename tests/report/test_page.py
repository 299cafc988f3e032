import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.reports import Page
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.data.concepts import Concept
from dcbm.data.dataset import save_dataset
from dcbm.errors import DCBMError
from dcbm.evaluation import directions
from dcbm.evaluation.cautions import cautions
from dcbm.models.bundles import load_bundle
from dcbm.report import model_charts
from dcbm.report.card import render_card
from dcbm.report.page import render_report

SCRIPT = "</text><script>alert(1)</script>"
IMAGE = '"><img src=x onerror=alert(1)>'
FORMULA = r"$\frac{$ 5 & 红 {{ 7 * 7 }}"


@pytest.fixture(scope="module")
def awkward(reported, tmp_path_factory):
    """A model with names that are not to be trusted, and too many classes for a confusion matrix."""
    tiny = reported.dataset
    dataset = replace(
        tiny,
        name="awkward",
        classes=[SCRIPT, *(f"class {number}" for number in range(15))],
        labels=4 * tiny.labels + np.arange(len(tiny.labels)) // 8 % 4,
        concepts=[*tiny.concepts[:3], Concept(FORMULA), Concept(IMAGE, model_labelled=True)],
        metadata={IMAGE: [[SCRIPT, None][row % 2] for row in range(len(tiny.labels))]},
    )
    save_dataset(reported.store, dataset)
    model = reported.train("awkward", epochs=2, rectifier="bayes")
    return dcbm.write_report(model, output=tmp_path_factory.mktemp("out"), seeds=2, workspace=reported.path)


@pytest.fixture(scope="module")
def page(awkward):
    return Page(awkward)


def test_it_shows_what_evaluate_measures(reported, awkward, page):
    scores = dcbm.evaluate(awkward.model, workspace=reported.path)
    assert Path(awkward.path).name == "awkward-1-report.html"
    assert page.row("summary", "Label accuracy")[2] == f"{scores.label_accuracy:.1%}"
    assert page.row("classes", SCRIPT)[2:4] == [str(scores.classes[0].rows), f"{scores.classes[0].recall:.1%}"]
    assert page.row("concepts", FORMULA)[2] == f"{scores.concepts[3].accuracy:.1%}"
    assert page.row("intervention", "3")[-1] == str(scores.intervention.curve_with_mistakes[3].errors)
    assert f"{scores.rectification.wrong_before} → {scores.rectification.wrong_after}" in page.text["rectification"]
    assert f"{scores.leakage.thresholded_accuracy:.1%}" in page.text["summary"]
    assert "no leaderboard" in page.text["leaderboard"]
    assert "trained with 2 seeds" in page.text["directions"]


def test_names_stay_text_in_tables_and_charts(page):
    assert not {tag for tag, _ in page.tags} & {"script", "img"}
    assert {FORMULA, IMAGE} <= page.chart_text["concepts"]
    assert any(row[0].startswith(f"{IMAGE} model-labelled") for row in page.rows["concepts"])
    assert {row[1] for row in page.rows["slices"][1:]} == {SCRIPT, "blank"}


def test_it_refers_to_nothing_outside_itself(awkward, page):
    ids = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    links = [value for _, found in page.tags for name, value in found.items() if name.endswith(("href", "src"))]
    assert len(ids) == len(set(ids))
    assert {f"#{section}" for section in awkward.sections} <= set(links) <= {f"#{id}" for id in ids}
    assert "://" not in Path(awkward.path).read_text("utf-8")


def test_a_baseline_without_concepts_gets_the_sections_that_apply(reported, tmp_path):
    reported.train(method="standard", epochs=2)
    arguments = ["report", "tiny-standard", "-o", tmp_path / "r.html", "--workspace", reported.path, "--json"]
    result = json.loads(CliRunner().invoke(app, map(str, arguments), catch_exceptions=False).stdout)
    assert result["model"] == "tiny-standard@1"
    assert result["sections"] == ["summary", "leaderboard", "classes", "decisions", "slices", "calibration", "settings"]
    assert "Confusion matrix" in Page(result["path"]).text["classes"]


def test_a_command_is_set_as_code_and_no_backtick_shows(reported, awkward, page):
    assert f"<code>dcbm evaluate {awkward.model} --folds 5</code>" in Path(awkward.path).read_text("utf-8")
    assert not [text for text in page.text.values() if "`" in text]
    bundle = load_bundle(reported.store, awkward.model)
    card = render_card(reported.store, bundle, dcbm.evaluate(awkward.model, workspace=reported.path), None)[0]
    assert f" `dcbm evaluate {awkward.model} --folds 5` " in card


def test_it_says_whether_errors_above_the_level_are_chance_and_draws_no_curve_of_no_errors(reported, tmp_path):
    model = reported.train_default(name="careful", error_level=0.1)
    bundle, scores = load_bundle(reported.store, model), dcbm.evaluate(model, workspace=reported.path)

    def decisions(errors, interval, risk):
        first = replace(scores.abstention.first, errors_by_class={"green": errors})
        curve = [replace(point, risk=risk) for point in scores.abstention.curve]
        abstention = replace(scores.abstention, first=first, corrected=None, curve=curve)
        changed = replace(scores, abstention=abstention, intervals=scores.intervals | {"wrong_answers:green": interval})
        (file := tmp_path / "report.html").write_text(render_report(reported.store, bundle, changed, None)[0], "utf-8")
        return Page(file)

    page = decisions(0.2, (0.04, 0.48), 0.1)
    assert "(4.0 to 48.0%): above the level of 10%, which may be chance" in page.text["decisions"]
    assert page.row("decisions", "Answered wrongly, of green")[1:] == ["20.0%", "4.0 to 48.0"]
    assert "Wrong answers" in page.chart_text["decisions"]
    assert "more than chance in these rows explains" in decisions(0.2, (0.12, 0.3), 0.1).text["decisions"]
    page = decisions(0.0, (0.0, 0.2), 0.0)
    assert "no class is above the level" in page.text["decisions"]
    assert "Wrong answers" not in page.chart_text.get("decisions", ())
    assert all(f"corrected_wrong_answers:{name}" in scores.intervals for name in bundle.manifest.classes)


def test_scores_of_zero_are_counted_and_take_no_bar(reported, awkward):
    scores = dcbm.evaluate(awkward.model, workspace=reported.path)

    def chart(*f1s):
        concepts = [replace(one, f1=f1) for one, f1 in zip(scores.concepts, f1s, strict=True)]
        return model_charts.concepts(replace(scores, concepts=concepts))

    assert "The lowest F1 scores, after 3 of 0%" in (some := chart(0, 0, 0, 0.25, None))
    assert "colour=red" not in some
    assert "The lowest F1" not in chart(0, 0, 0, 0, 0)


def test_other_seeds_are_trained_once(reported, awkward, monkeypatch):
    monkeypatch.setattr(directions, "fit", None)
    own, other = directions.directions(reported.store, load_bundle(reported.store, awkward.model), 2).by_seed
    assert own.shape == (16, 5)
    assert not np.allclose(own, other, atol=1e-3)


def test_corrections_that_hurt_are_named_at_the_top(reported, awkward):
    manifest = load_bundle(reported.store, awkward.model).manifest
    scores = dcbm.evaluate(awkward.model, workspace=reported.path)

    def said(before, after):
        curve = [replace(scores.intervention.curve[0], errors=errors) for errors in (before, after)]
        return " ".join(cautions(manifest, replace(scores, intervention=replace(scores.intervention, curve=curve))))

    assert "raises the label errors from 3 to 9" in said(3, 9)
    assert "label errors" not in said(9, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "no/such/folder/r.html"}, "folder is missing"),
        ({"seeds": 0}, "from 1 to 100"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"experiments": "smal"}, "Did you mean 'small'"),
        ({"address": "auto"}, "Add --experiments"),
    ],
)
def test_mistakes_are_refused_before_any_work(reported, awkward, options, message):
    with pytest.raises(DCBMError, match=message):
        dcbm.write_report(awkward.model, workspace=reported.path, **options)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["independent", "standard-bottleneck", "multitask", "cme", "cbm-auc"])
def test_every_kind_of_baseline_has_a_report(reported, tmp_path, method):
    model = reported.train(method=method, epochs=2)
    sections = dcbm.write_report(model, output=tmp_path, seeds=1, workspace=reported.path).sections
    assert "concepts" in sections
    assert ("directions" in sections) == ("intervention" in sections) == (method in ("independent", "cme", "cbm-auc"))
