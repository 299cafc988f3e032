"""The page in Chromium, against one replica without Ray. test_reviews_live.py has it against `dcbm serve`."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import choice, chromium, label_button, needs_chromium, obedient_copy, pick, settled, visit
from support.reviewing import resaved
from support.service import force_release, local_service
from support.tiny import QUICK, picture
from support.waiting import eventually

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import save_dataset
from dcbm.store.workspace import open_workspace

pytestmark = [pytest.mark.slow, needs_chromium]

IMAGE = picture("red", bar=True, seed=1000)
MARKUP = "<img src=x onerror=alert(1)>"
SEND_FILE = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


@pytest.fixture(scope="module")
def path(released, tmp_path_factory):
    """tiny@4 lacks the concept `dot`, and `wide` has 112 concepts and 200 classes, some with awkward names."""
    path, tiny = obedient_copy(released, tmp_path_factory.mktemp("page")), released.dataset
    concepts = [Concept(f"has_part_{at // 4}::shade_{at % 4}") for at in range(109)]
    concepts += [Concept(MARKUP, model_labelled=True), Concept("__proto__"), Concept("long" * 50)]
    wide = replace(
        tiny,
        name="wide",
        classes=[MARKUP, "Café_bird", *map(str, range(198))],
        concepts=concepts,
        labels=np.arange(240) % 200,
        concept_values=np.random.default_rng(0).integers(2, size=(240, 112), dtype=np.int8),
        splits=np.array(["train"] * 200 + ["val"] * 40),
    )
    save_dataset(open_workspace(path), wide)
    options = QUICK | {"backbone": released.backbone, "workspace": path, "rectifier": "bayes"}
    dcbm.train("wide", intervention_values="percentiles", **options)
    dcbm.train("tiny", keep_concepts="colour,bar", **options)
    force_release(path, "wide", 1)
    return path


@pytest.fixture(scope="module")
def url(path):
    with local_service(path, access_log=False) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def client(url):
    with dcbm.Client(url, "tiny") as client:
        yield client
        for review in client.reviews():
            client.delete_review(review.id)


@pytest.fixture
def page(browser, url):
    with visit(browser, url) as page:
        pick(page, IMAGE)
        settled(page)
        yield page


def press(page, button):
    button.click()
    settled(page)


def test_a_correction_moves_the_label_and_can_be_undone(page, client):
    first, label = client.predict(IMAGE), page.locator("#label")
    expect(label).to_have_text("Red barred")
    expect(page.locator("#runners li")).to_have_count(4)
    expect(page.locator("#question")).to_contain_text(first.suggestion.capitalize())
    expect(page.locator("#explained")).to_contain_text("explain nearly all")
    colour, bar, dot = (
        sum(each.contribution for each in first.concepts if (each.group or each.name) == name)
        for name in ("colour", "bar", "dot")
    )
    sizes = page.locator("#for .bar").evaluate_all("bars => bars.map(bar => +bar.style.getPropertyValue('--size'))")
    assert sizes[:2] == pytest.approx([1, min(colour, bar) / max(colour, bar)]) and abs(dot) < min(colour, bar)

    press(page, choice(page, "Bar", "no"))
    expect(label).to_have_text("Red plain")
    expect(page.locator("#before")).to_contain_text("Before: Red barred")
    row = page.locator("#rows li", has_text="Corrected from yes")
    assert "%" not in row.inner_text()
    page.click("#undo")
    expect(label).to_have_text("Red barred")
    expect(row).to_have_count(0)
    page.click("#redo")
    expect(label).to_have_text("Red plain")


def test_an_answer_that_the_concepts_do_not_explain_says_so(page, client):
    first = client.predict(IMAGE).model_dump()
    for change, words in (
        ({"js": 0.05}, "explain most of this"),
        ({"js": 0.2, "explained": False}, "explain only part of this"),
        ({"js": 0.5, "explained": False, "explicit_label": "blue"}, "Alone, they point to Blue"),
        ({"js": None, "explained": False, "explicit_label": None, "suggestion": None, "concepts": []}, "not decide by"),
    ):
        page.route("**/predict", lambda route, _, change=change: route.fulfill(json=first | change), times=1)
        pick(page, IMAGE)
        expect(page.locator("#explained")).to_contain_text(words)
    expect(page.locator("#middle")).to_be_hidden()


def test_suspects_are_accepted_or_dismissed(page):
    press(page, label_button(page, "Red plain"))
    page.get_by_label("Dismiss: Bar").click()
    expect(page.get_by_label("Accept: Bar")).to_have_count(0)
    expect(page.locator("#rows [aria-pressed=true]")).to_have_count(0)
    page.click("#undo")
    press(page, page.get_by_label("Accept: Bar"))
    expect(choice(page, "Bar", "no")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#suspects")).to_contain_text("The model agrees")


def test_images_come_by_drop_paste_sample_and_list_and_a_bad_one_loses_nothing(page):
    caption = page.locator("#caption")
    for kind in ("drop", "paste"):
        page.evaluate(SEND_FILE, [kind, list(IMAGE)])
        expect(caption).to_have_text(f"{kind}.png")
    page.click("#another")
    page.locator("#sample-list button").first.click()
    expect(caption).to_contain_text("The dataset says")
    press(page, label_button(page, "Blue"))
    pick(page, ("notes.txt", b"text"))
    expect(page.locator("#problem")).to_contain_text("notes.txt cannot be opened")
    pick(page, IMAGE)
    page.get_by_role("button", name="Keep it").click()
    expect(label_button(page, "Blue")).to_have_attribute("aria-pressed", "true")

    stripes = b"P6 32 32 255 " + bytes([255, 0, 255, 0, 255, 0] * 512)
    pick(page, ("10.png", resaved(stripes)), ("9.tif", resaved(IMAGE, "TIFF")))
    page.get_by_role("button", name="Discard it").click()
    expect(caption).to_have_text("9.tif")
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 32)
    expect(page.locator("#unfamiliar")).to_be_hidden()
    page.click("#next")
    expect(page.locator("#unfamiliar")).to_be_visible()


def test_an_outage_keeps_the_work_and_a_lost_answer_makes_no_second_review(page, client):
    page.route("**/intervene", lambda route: route.abort())
    press(page, choice(page, "Bar", "no"))
    expect(page.locator("#answer-title")).to_have_text("Not up to date")
    page.unroute("**/intervene")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#label")).to_have_text("Red plain")

    def lose_the_answer(route):
        form = {"label": "red plain", "concepts": {"bar": False}, "reviewer": "A"}
        client.save_review(IMAGE, **form, id=route.request.url.rpartition("/")[2])
        route.abort()

    press(page, label_button(page, "Red plain"))
    page.fill("#reviewer", "A")
    page.route("**/reviews/*", lose_the_answer)
    page.click("#save")
    expect(page.locator("#problem")).to_contain_text("your work is still here")
    (stored,) = client.reviews()
    page.unroute("**/reviews/*")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#save")).to_have_text("Saved")
    assert client.reviews() == [stored]

    press(page, page.locator("#confirm-rest"))
    page.get_by_role("button", name="Save changes").click()
    expect(page.locator("#save")).to_have_text("Saved")
    assert [review.concepts for review in client.reviews()] == [{"colour": "red", "bar": False, "dot": False}]
    page.click("#delete")
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#save")).to_have_text("Save review")
    assert client.reviews() == []


def test_a_whole_review_by_keyboard(page, client):
    def tab_to(locator):
        for _ in range(30):
            page.keyboard.press("Tab")
            if locator.evaluate("element => element.contains(document.activeElement)"):
                return
        pytest.fail(f"Tab never reached {locator}")

    tab_to(page.locator("#rows").get_by_role("group", name="Bar"))
    for key in ("ArrowRight", "Space", "Control+z", "Control+Shift+z"):
        page.keyboard.press(key)
        settled(page)
    expect(choice(page, "Bar", "no")).to_be_focused()
    tab_to(page.locator("#labels"))
    page.keyboard.press("Enter")
    tab_to(page.locator("#reviewer"))
    page.keyboard.type("A\n")
    expect(page.locator("#save")).to_have_text("Saved")
    assert [(review.label, review.concepts) for review in client.reviews()] == [("red barred", {"bar": False})]


def test_112_concepts_and_200_classes_on_a_tablet_with_names_as_text(browser, url, client):
    with visit(browser, url, 768, 1024, has_touch=True, is_mobile=True) as page:
        page.select_option("#model", "wide")
        pick(page, IMAGE)
        shown = page.locator("#rows li:visible")
        expect(shown).to_have_count(8)
        strongest = max(client.predict(IMAGE, model="wide").concepts, key=lambda concept: abs(concept.contribution))
        expect(shown.first.get_by_title(strongest.name, exact=True)).to_be_visible()
        page.select_option("#family", "Part 3")
        expect(shown).to_have_count(4)
        page.select_option("#family", "")
        page.fill("#search", "ONERROR")
        expect(shown).to_contain_text([f"{MARKUP} model-labelled"])
        choice(page, MARKUP, "yes").tap()
        page.fill("#search", "proto")
        choice(page, "Proto", "no").tap()
        page.fill("#search", "")
        page.tap("#more")
        expect(shown).to_have_count(112)
        page.fill("#label-search", "cafe b")
        expect(page.locator("#labels button")).to_have_text(["Café bird"])
        page.fill("#label-search", "img")
        page.press("#label-search", "Enter")
        page.fill("#reviewer", "A")
        page.tap("#save")
        expect(page.locator("#save")).to_have_text("Saved")
        assert [(r.label, r.concepts) for r in client.reviews(model="wide")] == [
            (MARKUP, {MARKUP: True, "__proto__": False})
        ]
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 768
        assert choice(page, "Proto", "no").bounding_box()["height"] >= 44


def test_a_new_version_keeps_the_work_and_names_what_it_has_no_place_for(page, client, path):
    press(page, choice(page, "Dot", "yes"))
    press(page, label_button(page, "Red plain"))
    force_release(path, "tiny", 4)
    eventually(lambda: client.describe().version == 4)
    press(page, choice(page, "Bar", "no"))
    expect(page.locator("#notice")).to_contain_text("from version 3 to 4")
    expect(page.locator("#notice")).to_contain_text("no place for: Dot")
    page.fill("#reviewer", "A")
    page.click("#save")
    expect(page.locator("#save")).to_have_text("Saved")
    assert [(r.version, r.label, r.concepts) for r in client.reviews()] == [(4, "red plain", {"bar": False})]
