"""One image at the desk, in Chromium. test_reviews_live.py has the page against `dcbm serve`."""

import itertools
import re

import pytest
from playwright.sync_api import expect
from support.browser import (
    LAPTOP,
    TABLET,
    choice,
    in_sight,
    keys,
    label_button,
    needs_chromium,
    on_screen,
    opened,
    pick,
    press,
    reach,
    saved,
    settled,
    visit,
)
from support.reviewing import resaved
from support.tiny import picture

pytestmark = [pytest.mark.slow, needs_chromium]

IMAGE = picture("red", bar=True, seed=1000)
MARKUP = "<img src=x onerror=alert(1)>"
SEND = """([kind, bytes]) => {
  const data = new DataTransfer();
  if (bytes) data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`));
  else data.setData("text/uri-list", "http://127.0.0.1:9/photo.png");
  const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


@pytest.fixture
def page(start):
    opened(start, IMAGE)
    return start


@pytest.fixture
def wide(start):
    start.select_option("#model", "wide")
    opened(start, IMAGE)
    return start


def test_a_correction_moves_the_label_and_can_be_undone(page, client):
    first, label = client.predict(IMAGE), page.locator("#label")
    expect(label).to_have_text("Red barred")
    expect(page.locator("#labels .guess")).to_contain_text("Red barred")
    expect(page.locator("#question")).to_contain_text(first.suggestion.capitalize())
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


def test_suspects_are_accepted_or_dismissed(page):
    press(page, label_button(page, "Red plain"))
    page.get_by_label("Dismiss: Bar").click()
    expect(page.get_by_label("Accept: Bar")).to_have_count(0)
    expect(page.locator("#rows [aria-pressed=true]")).to_have_count(0)
    page.click("#undo")
    press(page, page.get_by_label("Accept: Bar"))
    expect(choice(page, "Bar", "no")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#suspects")).to_contain_text("The model agrees")


def test_images_come_by_drop_paste_and_sample_and_a_bad_one_loses_nothing(page):
    caption = page.locator("#caption")
    for kind in ("drop", "paste"):
        page.evaluate(SEND, [kind, list(IMAGE)])
        expect(caption).to_have_text(f"{kind}.png")
    page.evaluate(SEND, ["drop", None])
    expect(page.locator("#notice")).to_contain_text("a link or some text, not a file")
    page.click("#to-start")
    page.locator("#sample-list button").first.click()
    expect(caption).to_contain_text("The dataset says")
    press(page, label_button(page, "Blue"))
    pick(page, ("notes.txt", b"text"))
    expect(page.locator("#problems")).to_contain_text("notes.txt cannot be opened")
    assert on_screen(page) == ("blue", {})

    opened(page, ("9.tif", resaved(IMAGE, "TIFF")))
    expect(page.locator("#picture")).to_have_js_property("naturalWidth", 32)
    expect(page.locator("#abstains")).to_be_hidden()
    opened(page, resaved(b"P6 32 32 255 " + bytes([255, 0, 255, 0, 255, 0] * 512)))
    expect(page.locator("#abstains")).to_contain_text("unlike those that it learned from")
    expect(page.locator("#labels .guess")).to_have_count(0)


def test_an_outage_keeps_the_work(page, link):
    link.drop("/intervene")
    press(page, choice(page, "Bar", "no"))
    expect(page.locator("#answer-title")).to_have_text("Not up to date")
    link.mend()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#label")).to_have_text("Red plain")


def test_a_whole_review_with_tab_and_the_arrows(page, client):
    def tab_to(locator):
        for _ in range(30):
            page.keyboard.press("Tab")
            if locator.evaluate("element => element.contains(document.activeElement)"):
                return
        pytest.fail(f"Tab never reached {locator}")

    tab_to(page.locator("#rows").get_by_role("group", name="Bar"))
    keys(page, "ArrowRight", "Space", "Control+z", "Control+Shift+z", "u")
    expect(choice(page, "Bar", "no")).to_be_focused()
    tab_to(page.locator("#labels"))
    keys(page, "Enter")
    tab_to(page.locator("#case"))
    page.keyboard.type("no 12\n")
    saved(page)
    (review,) = client.reviews()
    assert (review.label, review.concepts, review.unsure) == ("red barred", {"bar": False}, ["bar"])
    assert review.case_id == "no 12"


@pytest.mark.parametrize("second", ["double click", "click", "Enter"])
def test_a_second_press_says_nothing(wide, second):
    """Each of these buttons is replaced by another as soon as it is pressed."""

    def twice(button):
        button.scroll_into_view_if_needed()
        box = button.bounding_box()
        if second == "Enter":
            press(wide, button)
            return keys(wide, "Enter")
        # The page's clock is the events' own, so a slow machine cannot stretch the gap between the two.
        click = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left"}
        for count, time in ((1, next(clock)), (2 if second == "double click" else 1, next(clock) - 1.8)):
            for kind in ("mousePressed", "mouseReleased"):
                devtools.send(
                    "Input.dispatchMouseEvent", click | {"type": kind, "clickCount": count, "timestamp": time}
                )
            settled(wide)
        return None

    devtools, clock = wide.context.new_cdp_session(wide), itertools.count(wide.evaluate("Date.now() / 1000"), 2)
    twice(wide.locator("#question button").first)
    assert len(on_screen(wide)[1]) == 1
    wide.fill("#label-search", "albatross")
    twice(wide.locator("#labels button").first)
    assert on_screen(wide)[0] == "001.Black_footed_Albatross"
    suspects = wide.locator("#suspects").get_by_role("button", name="Accept")
    assert suspects.count() > 1
    twice(suspects.first)
    assert len(on_screen(wide)[1]) == 2


def test_labels_are_found_as_people_write_them_and_a_choice_can_be_undone(wide):
    found = wide.locator("#labels .name")
    for query, labels in {
        "Black-footed Albatross": ["001.Black footed Albatross"],
        "Anna’s": ["067.Anna Hummingbird"],
        "cafe b": ["Café bird"],
        "bird": ["Café bird"],
        "ross": [],
        "blackfooted": ["001.Black footed Albatross"],
        "her2-": ["HER2-", "HER2+"],
        "HER2+": ["HER2+", "HER2-"],
        "Anna's hummingbird": ["067.Anna Hummingbird"],
    }.items():
        wide.fill("#label-search", query)
        expect(found).to_have_text(labels)
    keys(wide, "Enter")
    assert on_screen(wide)[0] == "067.Anna_Hummingbird"
    keys(wide, "Control+z")
    assert on_screen(wide)[0] is None


def test_a_search_finds_the_starts_of_words_in_any_script(start):
    cases = [
        ("Western_Grebe", "tern", False),
        ("Caspian_Tern", "tern", True),
        ("Anna's Hummingbird", "annas", True),
        ("Anna's Hummingbird", "s", False),
        ("signe d'Auspitz", "auspitz", True),
        ("darkCentre", "centre", True),
        ("HER-2", "her2", True),
        ("IMG0417.png", "0417", True),
        ("悪性黒色腫", "黒色", True),
        ("Éosinophile", "eosin", True),
    ]
    script = "cases => import('./static/words.js').then(({ matches }) => cases.map(each => matches(...each)))"
    assert start.evaluate(script, cases) == [found for *_, found in cases]


def test_the_key_for_a_search_starts_a_new_one(wide):
    for key, field in (("/", "#search"), ("l", "#label-search")):
        for query in ("shade", "her"):
            keys(wide, key)
            wide.keyboard.type(query)
            expect(wide.locator(field)).to_have_value(query)
            keys(wide, "Escape")


def test_another_model_is_not_captioned_with_what_the_first_dataset_says(start):
    start.locator("#sample-list button").first.click()
    expect(start.locator("#caption")).to_contain_text("The dataset says")
    start.select_option("#model", "traits")
    expect(start.locator("#caption")).to_have_text(re.compile(r"^Sample \d+ of tiny$"))
    expect(start.locator("#saved")).not_to_contain_text("sample")
    start.select_option("#model", "tiny")
    expect(start.locator("#caption")).to_contain_text("The dataset says")


@pytest.mark.parametrize(
    "screen", [LAPTOP, TABLET, TABLET | {"width": 1024, "height": 700}], ids=["laptop", "upright", "flat"]
)
def test_suspicions_appear_in_sight_beside_the_chosen_label(browser, url, screen):
    with visit(browser, url, **screen) as page:
        page.select_option("#model", "wide")
        opened(page, IMAGE)
        for query in ("albatross", "cafe", "anna", "her2"):  # each stays on offer, which makes the list long
            page.fill("#label-search", query)
            keys(page, "Enter")
        reach(page, label_button(page, "001.Black footed Albatross"))
        parts = "#labels [aria-pressed=true]", "#suspects li:first-child", "#save"
        in_sight(page, (screen["width"], screen["height"]), *parts)


def test_the_verdict_and_save_are_in_sight_on_small_screens_among_suspects_and_banners(wide):
    wide.fill("#label-search", "albatross")
    keys(wide, "Enter")
    pick(wide, ("notes.txt", b"text"))
    expect(wide.locator("#problems")).to_contain_text("notes.txt")
    assert wide.locator("#suspects li").count() > 1
    for size in ((1366, 650), (1280, 800), (1280, 560), (1024, 700), (768, 1024)):
        in_sight(wide, size, "#zoom", "#explained", "#save", "#saved")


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
        press(page, choice(page, "Proto", "no"))
        page.fill("#search", "")
        page.tap("#more")
        expect(shown).to_have_count(112)
        page.fill("#label-search", "img")
        page.press("#label-search", "Enter")
        page.tap("#save")
        saved(page)
        assert [(r.label, r.concepts) for r in client.reviews(model="wide")] == [
            (MARKUP, {MARKUP: True, "__proto__": False})
        ]
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 768
        assert choice(page, "Proto", "no").bounding_box()["height"] >= 44
