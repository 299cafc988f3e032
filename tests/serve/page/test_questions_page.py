"""From a gap to a better model, and an audit, as an expert meets them."""

import shutil

import pytest
from playwright.sync_api import expect
from support.browser import in_sight, needs_chromium, visit
from support.service import local_service
from support.waiting import eventually

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.demo.flowers import KINDS, write_demo
from dcbm.reviews.questions import PER_SCREEN, QuestionList
from dcbm.store.workspace import open_workspace

pytestmark = [pytest.mark.slow, needs_chromium]


def test_eighty_answers_about_the_demos_halo_give_a_version_that_explains_far_more(browser, tmp_path):
    workspace = tmp_path / "workspace"
    dcbm.import_dataset(write_demo(tmp_path), name="demo", workspace=workspace)
    dcbm.train("demo", promote=True, workspace=workspace)
    store = open_workspace(workspace)
    dataset = load_dataset(store, "demo")
    halos = {
        image: KINDS[dataset.classes[label]].halo for image, label in zip(dataset.images, dataset.labels, strict=True)
    }

    with local_service(workspace, access_log=False) as url, visit(browser, url, 1366, 768) as page:
        page.click("#all-gaps")
        gap = page.locator("#gaps section", has_text="corona")
        gap.get_by_label("What tells the two rows apart?").fill("colour")
        page.keyboard.press("Enter")
        expect(gap.get_by_role("alert")).to_contain_text("has a column 'colour' already")
        gap.get_by_label("What tells the two rows apart?").fill("halo")
        gap.get_by_role("button", name="Add the concept").click()
        expect(page.locator("#gain")).to_contain_text("The gain shows after 20 more answers")
        in_sight(page, (1366, 768), "#gain", "#question-cards li:last-child .answers", "#questions > .actions .primary")
        expect(page.locator("#question-cards img").last).to_have_js_property("naturalWidth", 224)

        for at, question in enumerate(QuestionList(store, "demo", "halo").questions().questions[:80]):
            if at and not at % PER_SCREEN:
                page.get_by_role("button", name="Next unanswered").click()
                expect(page.locator("#questions")).to_contain_text(f"Screen {at // PER_SCREEN + 1} of")
            card = page.locator("#question-cards li").nth(at % PER_SCREEN)
            card.get_by_role("button", name="Yes" if halos[question.image] else "No", exact=True).click()
        expect(page.locator("#gain")).to_contain_text("80 answers put that at about")
        expect(page.locator("#questions .count")).to_have_text("80 of 480 answered")

        assert dcbm.merge_reviews("demo", workspace=workspace).added_concepts == ["halo"]
        model = dcbm.train("demo", promote=True, workspace=workspace).model
        before, after = (dcbm.evaluate(version, workspace=workspace) for version in ("demo@1", model))
        assert before.explained_share < 0.5
        assert after.explained_share >= 0.7
        assert after.confirmed_share >= 0.85

        with dcbm.Client(url, "demo") as client:
            eventually(lambda: client.describe().version == 2)
        page.click("#to-start")
        expect(page.locator("#missing")).to_be_hidden()  # the new version has no gap
        page.locator("#sample-list button").first.click()
        expect(page.locator("#rows").get_by_role("group", name="Halo", exact=True)).to_be_visible()


@pytest.fixture
def audited(start, path):
    dcbm.audit("wide", column="label", workspace=path)
    start.select_option("#model", "wide")
    yield start
    shutil.rmtree(path / "answers", ignore_errors=True)


def test_an_audits_answer_is_kept_withdrawn_and_never_shown_as_saved_when_it_is_not(audited, path, link):
    page = audited
    page.get_by_role("button", name="Start audit").click()
    card = page.locator("#question-cards li").first
    expect(card).to_contain_text("The table says")
    first = card.locator(".answers button").first

    link.cut("PUT", "", after_it_arrives=False)
    first.press("Enter")
    expect(page.locator("#problems")).to_contain_text("may not be saved")
    expect(first).to_have_attribute("aria-pressed", "false")
    link.mend()
    page.get_by_role("button", name="Try again").click()
    expect(card).to_contain_text("Saved")

    page.reload()
    expect(first).to_have_attribute("aria-pressed", "true")
    (kept,) = dcbm.list_answers("wide", workspace=path)
    asked = QuestionList(open_workspace(path), "wide", "audit").questions().questions[0]
    assert kept.value in (asked.given, asked.suggested)
    assert (kept.image, kept.reviewer, kept.blind) == (asked.image, "A", False)

    card.get_by_role("combobox").select_option("150")  # of 200 classes
    eventually(lambda: [own.value for own in dcbm.list_answers("wide", workspace=path)] == ["150"])
    for pressed in ("true", "false"):
        card.get_by_role("button", name="Cannot tell").press("Enter")
        expect(card.get_by_role("button", name="Cannot tell")).to_have_attribute("aria-pressed", pressed)
    expect(page.locator("#questions .count")).to_contain_text("0 of")
    assert dcbm.list_answers("wide", workspace=path) == []
