import pytest
from playwright.sync_api import expect
from support.browser import in_sight, label_button, make_worklist, needs_chromium, opened, press, saved
from support.tiny import picture

pytestmark = [pytest.mark.slow, needs_chromium]

LOADED = "images => images.length > 0 && images.every((image) => image.naturalWidth > 0)"


def test_similar_cases_stand_beside_the_answer_and_open_for_a_label_and_a_concept(start):
    opened(start, picture("green", dot=True, seed=9001))
    expect(start.locator("#similar-strip small")).to_have_text(["Green"] * 4)
    in_sight(start, (1366, 768), "#label", "#similar-strip", "#save")
    start.wait_for_function(f"() => ({LOADED})([...document.querySelectorAll('#similar-strip img')])")
    press(start, label_button(start, "Blue"))
    start.locator("#similar-open").press("Enter")
    start.select_option("#similar-concept", "bar")
    lists = start.locator("#similar-lists section")
    expect(lists.locator("h3")).to_have_text(["Nearest of all", "Nearest labelled Blue", "Bar: yes", "Bar: no"])
    expect(lists.nth(1).locator("li > b")).to_have_text(["Blue"] * 4)
    expect(lists.nth(2).locator("li > small")).to_have_text(["Bar: yes"] * 4)


def test_a_blind_reading_asks_for_none_until_it_is_saved(start):
    asked = []
    start.on("request", lambda request: "/similar?" in request.url and asked.append(request.url))
    make_worklist(start, [picture("blue", seed=9002), picture("red", seed=9003)], "study", "blind")
    press(start, label_button(start, "Blue"))
    expect(start.locator("#similar")).to_be_hidden()
    assert not asked
    start.locator("#save").press("Enter")
    saved(start)
    expect(start.locator("#similar-strip small")).to_have_text(["Blue"] * 4)
    start.keyboard.press("n")
    expect(start.locator("#similar")).to_be_hidden()
    assert not start.locator("#similar-strip *").count()
