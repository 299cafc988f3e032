"""Sets of images on the page: making a list, reading it blind, and settling what two readers disagree on."""

import pytest
from playwright.sync_api import expect
from support.browser import (
    at_position,
    choice,
    keys,
    make_worklist,
    needs_chromium,
    on_screen,
    opened,
    pick,
    press,
    saved,
    settled,
    visit,
)
from support.reviewing import files_in
from support.tiny import picture

import dcbm

pytestmark = [pytest.mark.slow, needs_chromium]

IMAGES = [picture(colour, seed=1000) for colour in ("blue", "green", "red")]


def test_a_set_names_every_bad_file_outlasts_a_single_image_and_is_deleted_with_its_images(start, browser, url, path):
    good = [("9.png", IMAGES[0]), ("10.png", IMAGES[1]), ("11.png", IMAGES[2]), ("12.png", IMAGES[0])]
    pick(start, *good, ("1.txt", b"text"), ("2.png", IMAGES[0][:99]))
    expect(start.locator("#set-dialog")).to_contain_text("are kept")
    start.fill("#set-name", "ward 3")
    start.press("#set-name", "Enter")
    at_position(start, 1)
    for words in (
        "1.txt: The image is not",
        "2.png: The image is truncated",
        "12.png: It is the same picture as 9.png",
    ):
        expect(start.locator("#problems")).to_contain_text(words)
    keys(start, "4", "Control+Enter", "3")
    expect(start.locator("#position")).to_have_text("2 of 3 in ward-31 done")
    opened(start, picture(seed=1001))
    expect(start.locator("#notice")).to_contain_text("ward-3 stays as you left it")

    with visit(browser, url) as elsewhere:
        press(elsewhere, elsewhere.get_by_label("Continue ward-3"))
        assert (elsewhere.inner_text("#caption"), on_screen(elsewhere)) == ("10.png", ("green", {}))
        keys(elsewhere, "o")
        expect(elsewhere.locator("#overview-items small")).to_have_text(["Saved", "Not saved", "To do"])
        elsewhere.locator("#overview-items button").last.click()
        at_position(elsewhere, 3)
        elsewhere.click("#to-start")
        elsewhere.get_by_label("Delete ward-3").click()
        elsewhere.locator("#confirm-dialog [value=yes]").press("Enter")
        expect(elsewhere.locator("#worklists")).to_be_hidden()
    assert not files_in(path / "worklists") and not files_in(path / "unsaved")
    assert len(files_in(path / "reviews")) == 2


def test_an_upload_that_is_cut_short_goes_on_where_it_stopped(start, link, client):
    link.cut("POST", "/images", after_it_arrives=True)
    pick(start, *[(f"{at}.png", image) for at, image in enumerate(IMAGES)])
    start.press("#set-name", "Enter")
    expect(start.locator("#problems")).to_contain_text("is not finished")
    assert [(each.total, each.created) for each in client.worklists()] == [(0, None)]
    link.mend()
    start.get_by_role("button", name="Try again").click()
    at_position(start, 1)
    assert [each.total for each in client.worklists()] == [3]


def test_two_read_blind_and_a_disagreement_is_settled_side_by_side(start, browser, url, client, path):
    asked = []
    start.on("request", lambda request: asked.append(request.url))
    make_worklist(start, IMAGES[:2], "study", "everyone", "blind")
    press(start, choice(start, "Bar", "yes"))
    keys(start, "3")
    start.reload()
    at_position(start, 1)
    assert not any(word in url for url in asked for word in ("predict", "intervene", "rectify"))
    assert "%" not in start.inner_text("#desk") and not start.locator(".guess").count()
    keys(start, "Control+Enter")
    expect(start.locator("#label")).to_be_visible()
    keys(start, "4", "Control+s")  # swayed by the model
    saved(start)
    (review,) = client.reviews()
    assert (review.label, review.blind.label, review.blind.concepts) == ("blue", "green", {"bar": True})
    for reviewer, label in (("C", "red plain"), ("D", "green")):
        client.save_review(IMAGES[1], label, reviewer=reviewer)

    with visit(browser, url, reviewer="B") as other:
        press(other, other.get_by_label("Start study"))
        press(other, choice(other, "Bar", "no"))
        keys(other, "3", "Control+Enter")
    start.click("#to-disagreements")
    expect(start.locator("#disagreement-count")).to_contain_text("Not shown: 1 image that you have still to read")
    dispute = start.locator(".dispute")
    expect(dispute.locator("thead th")).to_contain_text(["A", "B", "Settle as"])
    expect(dispute.locator("tbody button")).to_have_text(["Blue", "Green", "yes", "no"])
    expect(start.locator("#agreement tbody tr")).to_have_text(["Label50%2", "Bar0%1"])
    for name in ("Blue", "no", "Settle"):
        dispute.get_by_role("button", name=name, exact=True).click()
    expect(dispute).to_contain_text("Settled by A")
    assert [(r.label, r.concepts) for r in client.reviews() if r.settles] == [("blue", {"bar": False})]
    assert {each.reviewer for each in dcbm.list_reviews("tiny", conflicts=True, workspace=path)} == {"C", "D"}
    dispute.get_by_role("button", name="Reopen").press("Enter")
    expect(start.locator("#disagreement-count")).to_contain_text("disagree on 1 image")
    assert len(client.reviews()) == 4


def test_an_answer_after_a_deleted_blind_review_is_not_blind(start, client):
    make_worklist(start, IMAGES[:2], "study", "everyone", "blind")
    keys(start, "3", "Control+Enter")
    expect(start.locator("#label")).to_be_visible()
    start.click("#delete")
    expect(start.locator("#confirm-dialog")).to_contain_text("will not count as blind")
    start.locator("#confirm-dialog [value=yes]").press("Enter")
    expect(start.locator("#saved")).to_contain_text("No review yet")
    start.reload()
    at_position(start, 1)
    expect(start.locator("#label")).to_be_visible()
    keys(start, "1", "Control+s")
    saved(start)
    assert [review.blind for review in client.reviews()] == [None]


def test_a_reader_who_has_not_started_sees_no_answer_of_a_colleague_or_the_model(start, browser, url, client):
    make_worklist(start, IMAGES[:2], "study", "everyone", "blind")
    for reviewer, label in (("C", "red plain"), ("D", "green")):
        image = client.save_review(IMAGES[0], label, reviewer=reviewer).image
    with visit(browser, url, reviewer="B") as late:
        late.click("#to-disagreements")
        expect(late.locator("#disagreement-count")).to_contain_text("Not shown: 1 image")
        assert not late.locator(".dispute").count()
        late.goto(f"{url}/#screen=desk&image={image}")  # a link from a colleague
        expect(late.locator("#answer-title")).to_have_text("Blind reading")
        late.click("#to-start")
        expect(late.locator("#desk")).to_be_hidden()
        opened(late, IMAGES[0])
        expect(late.locator("#answer-title")).to_have_text("Blind reading")
        keys(late, "4", "Control+Enter")
        expect(late.locator("#label")).to_be_visible()
        late.click("#to-disagreements")
        expect(late.locator(".dispute thead th")).to_contain_text(["C", "D", "B"])
    assert client.reviews()[-1].blind.label == "blue"


def test_a_new_tab_asks_who_is_reading(browser, url):
    with visit(browser, url, reviewer=None) as first:
        pick(first, IMAGES[0])
        first.fill("#reviewer", "A")
        keys(first, "Enter", "1", "Control+s")
        saved(first)
        first.reload()
        expect(first.locator("#who")).to_have_text("A")
        second = first.context.new_page()
        second.goto(first.url)
        expect(second.locator("#name-dialog")).to_be_visible()
        expect(second.locator("#reviewer")).to_be_empty()
        second.fill("#reviewer", "B")
        second.press("#reviewer", "Enter")
        settled(second)
        assert on_screen(second) == (None, {})


def test_a_study_is_not_done_for_a_reader_who_is_new_to_it(start, browser, url, client):
    make_worklist(start, IMAGES[:2], "study", "everyone")
    for image in IMAGES[:2]:
        client.save_review(image, "green", reviewer="A")
    with visit(browser, url, reviewer=None) as new:
        expect(new.locator("#worklist-rows .count")).to_have_text("2 for each reader")
        expect(new.get_by_label("Start study")).to_be_visible()
        new.click("#who")
        new.fill("#reviewer", "B")
        new.press("#reviewer", "Enter")
        expect(new.locator("#worklist-rows .count")).to_have_text("0 of 2 done")


def test_settling_one_card_leaves_the_others_where_and_as_they_were(start, client):
    for image in IMAGES[:2]:
        for reviewer, label in (("C", "red plain"), ("D", "green")):
            client.save_review(image, label, reviewer=reviewer)
    start.click("#to-disagreements")
    first, second = (start.locator(".dispute").nth(at) for at in range(2))
    second.get_by_role("button", name="Red plain").click()
    for name in ("Green", "Settle"):
        first.get_by_role("button", name=name, exact=True).click()
    expect(first).to_contain_text("Settled by A")
    expect(second.locator("[aria-pressed=true]")).to_have_text("Red plain")
    second.get_by_role("button", name="Settle", exact=True).click()
    expect(second).to_contain_text("Settled by A")
    assert sorted(review.label for review in client.reviews() if review.settles) == ["green", "red plain"]
