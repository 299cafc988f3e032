"""What the page says of an answer: how far the concepts explain it, and what the model leaves to the expert."""

import io
import math
import re

import httpx
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support.browser import (
    choice,
    in_sight,
    keys,
    label_button,
    needs_chromium,
    on_screen,
    opened,
    pick,
    press,
    row,
    saved,
    settled,
)
from support.tiny import picture

import dcbm

pytestmark = [pytest.mark.slow, needs_chromium]

BARRED, GREEN, BLUE = picture("red", bar=True, seed=1000), picture("green", seed=1000), picture("blue", seed=1000)


@pytest.fixture
def page(start):
    start.select_option("#model", "traits")
    return start


@pytest.fixture
def client(url):
    with dcbm.Client(url, "traits") as client:
        yield client


def percent(share):
    return ">99%" if share >= 0.995 else f"{share:.0%}"


def test_an_answer_from_the_first_frame_of_a_file_says_so(page):
    film, (first, second) = io.BytesIO(), (Image.open(io.BytesIO(each)) for each in (GREEN, BLUE))
    first.save(film, "PNG", save_all=True, append_images=[second])
    opened(page, film.getvalue())
    expect(page.locator("#cautions")).to_have_text("Mind the picture. Only the first of several frames is used.")


def test_an_unexplained_answer_is_put_in_words_with_both_parts_of_its_odds(page, client):
    answer = client.predict(BARRED)
    opened(page, BARRED)
    expect(page.locator("#explained")).to_contain_text("Not explained. These concepts do not clearly separate red")
    support = f"give it {percent(answer.concept_support)}, and would not rule out Red plain."
    expect(page.locator("#alone")).to_contain_text(support)
    shown = [text.split(" to ") for text in page.locator("#odds b").all_inner_texts()]
    concepts, rest = (float(one) / float(other) for one, other in shown)
    chance = answer.probabilities["red barred"]
    assert concepts == pytest.approx(math.exp(answer.log_odds.concepts), rel=0.05)
    assert concepts * rest == pytest.approx(chance / (1 - chance), rel=0.1)

    opened(page, BLUE)
    expect(page.locator("#explained")).to_contain_text("Explained. These concepts give blue")
    press(page, choice(page, "Colour", "blue"))
    expect(page.locator("#question")).to_contain_text("No question is worth asking")
    for part in ("#to-gap", "#threshold", "#abstains", "#question button"):
        expect(page.locator(part)).to_be_hidden()


def test_what_the_concepts_miss_is_shown_in_pictures_and_no_other_image_can_be_had(page, url, released):
    opened(page, BARRED)
    page.click("#to-gap")
    expect(page.locator("#gaps")).to_contain_text("cannot tell red barred from red plain")
    for label, has_bar in (("Red barred", True), ("Red plain", False)):
        pictures = page.locator("#gaps .side", has_text=f"Most like {label}").locator("img")
        expect(pictures).to_have_count(6)
        for each in pictures.all():
            expect(each).to_have_js_property("naturalWidth", 32)
        shown = np.asarray(Image.open(io.BytesIO(pictures.first.screenshot())).convert("RGB"))
        assert (shown[len(shown) // 4].mean() > 220) == has_bar
    held_back = released.dataset.images[released.dataset.rows_of("test")[0]]
    assert httpx.get(f"{url}/v1/models/traits/gaps/{held_back}", trust_env=False).status_code == 404


def test_a_threshold_and_an_abstention_stand_beside_the_label(page, client):
    answer = client.predict(GREEN)
    opened(page, GREEN)
    expect(page.locator("#label")).to_have_text("Sweet green")
    likelier = f"{percent(answer.threshold)} is enough. Green is likelier ({percent(answer.probabilities['green'])})"
    expect(page.locator("#threshold")).to_contain_text(likelier)
    for place in (page.locator("#why-title"), label_button(page, "Sweet green")):
        expect(place).to_contain_text("by threshold")
    expect(page.locator("#abstains")).to_contain_text("cannot exclude Green or Sweet green")
    expect(page.locator("#labels .guess .name")).to_have_text(["Green", "Sweet green"])
    for size in ((1366, 650), (1024, 700)):
        in_sight(page, size, "#label", "#threshold", "#abstains", "#explained", "#save")

    press(page, choice(page, "Scent", "yes"))
    after = client.intervene(answer, {"scent": True})
    expect(page.locator("#sureness")).to_have_text(percent(after.probabilities["sweet green"]))
    expect(page.locator("#before")).to_contain_text(re.compile("Sweet green, .*, chosen by a threshold"))
    expect(page.locator("#abstains")).to_be_visible(visible=after.abstains)
    expect(page.get_by_text("by threshold")).to_have_count(0)


def test_a_label_that_a_threshold_chose_is_among_the_bars_however_unlikely(start, client):
    first = client.predict(BARRED, model="wide").model_dump()
    last = list(first["probabilities"])[-1]
    start.route("**/predict?*", lambda route: route.fulfill(json=first | {"label": last, "threshold": 1e-9}))
    start.select_option("#model", "wide")
    opened(start, BARRED)
    expect(start.locator("#labels button", has_text="by threshold")).to_have_attribute("value", last)


def test_the_page_says_why_a_grade_is_not_the_likeliest(page, client):
    why = {"threshold": None, "why_this_grade": "3 is the likeliest single grade."}
    answer = client.predict(GREEN).model_dump() | why
    page.route("**/predict?*", lambda route: route.fulfill(json=answer))
    opened(page, GREEN)
    expect(page.locator("#threshold")).to_contain_text(why["why_this_grade"])


def test_a_concept_that_the_model_cannot_see_is_asked_for_and_never_asserted(page, client):
    opened(page, GREEN)
    scent = page.locator("#rows li").first
    for place in (scent, page.locator("#question")):
        expect(place).to_contain_text("Scent not seen")
        expect(place.locator(".guess")).to_have_count(0)
    expect(scent).to_contain_text("Can you?")
    expect(page.locator("#why")).to_contain_text(re.compile("Scent not seenguessed (yes|no)"))
    press(page, label_button(page, "Sweet green"))
    expect(page.locator("#suspects")).not_to_contain_text("Scent")
    press(page, page.locator("#confirm-rest"))
    assert on_screen(page)[1].keys() == {"colour", "dot"}

    press(page, choice(page, "Scent", "yes"))
    expect(page.locator("#for")).to_contain_text("Scent not seenyes")
    expect(page.locator("#explained")).to_contain_text("Explained.")
    expect(page.locator("#rows")).not_to_contain_text("doubts")
    expect(page.locator("#question")).to_contain_text("You have answered them all")


def test_an_answer_counts_for_less_when_unsure_and_for_more_when_insisted_on(page, client):
    def shows(image, concepts, confidence):
        answer = client.intervene(image, concepts, confidence)
        expect(page.locator("#sureness")).to_have_text(percent(answer.probabilities[answer.label]))
        return page.inner_text("#sureness")

    opened(page, GREEN)
    press(page, choice(page, "Scent", "yes"))
    usual = shows(GREEN, {"scent": True}, None)
    keys(page, "u")
    assert shows(GREEN, {"scent": True}, {"scent": 0.7}) != usual

    opened(page, BLUE)
    press(page, choice(page, "Colour", "red"))
    expect(row(page, "Colour")).to_contain_text("Corrected from blue. The model doubts it.")
    usual = shows(BLUE, {"colour": "red"}, None)
    press(page, row(page, "Colour").get_by_role("button", name="Insist"))
    expect(row(page, "Colour")).not_to_contain_text("doubts")
    keys(page, "1", "Control+s")
    saved(page)
    assert [(each.concepts, each.certain) for each in client.reviews()] == [({"colour": "red"}, ["colour"])]
    page.reload()
    expect(row(page, "Colour")).to_contain_text("You insist.")
    assert shows(BLUE, {"colour": "red"}, {"colour": 1}) != usual


def test_an_unsure_answer_that_the_image_outweighs_is_shown_as_given(page):
    opened(page, BLUE)
    press(page, choice(page, "Colour", "red"))
    keys(page, "u")
    expect(row(page, "Colour")).to_contain_text("You are unsure. The model doubts it.")
    expect(page.locator("#against")).to_contain_text("Colourred")
    expect(page.locator("#explained")).not_to_contain_text("These concepts give")


def test_the_concept_that_an_explanation_hangs_on_is_marked(page, client):
    unsure = client.predict(BLUE).model_dump() | {"explained": False, "hangs_on": "dot"}
    page.route("**/predict?*", lambda route: route.fulfill(json=unsure))
    opened(page, BLUE)
    expect(page.locator("#rows li", has_text="The explanation hangs on this.")).to_contain_text("Dot")


def test_a_sample_is_answered_out_of_fold_also_after_a_reload(page, url, client):
    sample = httpx.get(f"{url}/v1/models/traits/samples", trust_env=False).json()[0]
    image = httpx.get(f"{url}/v1/models/traits/samples/{sample['number']}", trust_env=False).content
    expected = client.predict(image, sample=sample["image"])
    assert expected.probabilities != client.predict(image).probabilities
    page.route("**/samples", lambda route: route.fulfill(json=[sample]))
    page.reload()
    expect(page.locator("#sample-list button")).to_have_count(1)
    for step in (page.locator("#sample-list button").click, page.reload):
        with page.expect_response("**/predict?*") as answered:
            step()
        assert answered.value.json()["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
        settled(page)
        if step != page.reload:
            press(page, choice(page, "Scent", "yes"))
            keys(page, "1", "Control+s")
            saved(page)


def test_a_head_that_reads_logits_shows_its_leakage_and_a_baseline_explains_nothing(start, client):
    first = client.predict(BARRED, model="tiny")
    without = {"js": None, "explained": False, "explanation": None, "suggestion": None, "concepts": []}
    opened(start, BARRED)
    expect(start.locator("#explained")).to_contain_text(
        re.compile(f"^Explained.*leakage is {100 * first.leakage:z.0f} ")
    )
    for part in ("#odds", "#alone"):
        expect(start.locator(part)).to_be_hidden()

    start.route("**/predict?*", lambda route: route.fulfill(json=first.model_dump() | without))
    start.goto(start.url.partition("#")[0])
    pick(start, BARRED)
    expect(start.locator("#explained")).to_contain_text("does not decide by concepts")
    for part in ("#why", "#concepts"):
        expect(start.locator(part)).to_be_hidden()
