"""The page shows what the store holds, through reloads, cut links, other windows and promotions."""

import shutil

import pytest
from playwright.sync_api import expect
from support.browser import (
    at_position,
    choice,
    keys,
    label_button,
    make_worklist,
    needs_chromium,
    on_screen,
    opened,
    press,
    saved,
    settled,
    visit,
)
from support.reviewing import files_in, with_exif
from support.service import copy_of, force_release, local_service
from support.tiny import picture
from support.waiting import eventually

import dcbm

pytestmark = [pytest.mark.slow, needs_chromium]

IMAGE, OTHER = picture("red", bar=True, seed=1000), picture("green", seed=1001)


@pytest.fixture
def page(start):
    opened(start, IMAGE)
    return start


def said(client):
    return [(review.label, review.concepts) for review in client.reviews()]


def pictures_in(path):
    files = {**files_in(path / "reviews"), **files_in(path / "unsaved"), **files_in(path / "worklists")}
    return sum(data.startswith(b"\x89PNG") for data in files.values())


def test_opening_an_image_again_shows_the_review_and_a_change_replaces_it(start, client, path):
    earlier = client.save_review(with_exif(IMAGE), "red plain", {"bar": False}, reviewer="a", case_id="7")
    opened(start, IMAGE)
    assert (on_screen(start), start.input_value("#case")) == (("red plain", {"bar": False}), "7")
    opened(start, OTHER)
    keys(start, "3", "Control+s")
    start.reload()
    opened(start, IMAGE)
    keys(start, "4", "Control+s")
    saved(start)
    assert said(client) == [("green", {}), ("blue", {"bar": False})]
    assert (client.reviews()[1].id, pictures_in(path)) == (earlier.id, 2)

    start.click("#to-reviews")
    start.get_by_label("Delete: Blue").click()
    start.locator("#confirm-dialog [value=yes]").press("Enter")
    expect(start.locator("#review-count")).to_have_text("A has 1 review.")
    press(start, start.get_by_label("Open: Green"))
    assert (on_screen(start), said(client)) == (("green", {}), [("green", {})])


def test_unsaved_work_is_kept_from_the_first_answer_until_it_is_discarded(page, browser, url, client, path, link):
    assert pictures_in(path) == 0
    press(page, choice(page, "Bar", "no"))
    link.cut("PUT", "/unsaved", after_it_arrives=False)
    page.keyboard.press("4")
    eventually(lambda: link.is_cut)
    page.goto("about:blank")  # before the service has heard of the label
    link.mend()
    page.go_back()
    settled(page)
    assert on_screen(page) == ("blue", {"bar": False})
    with visit(browser, url) as elsewhere:
        elsewhere.click("#to-reviews")
        press(elsewhere, elsewhere.get_by_label("Open: Blue"))
        assert on_screen(elsewhere) == ("blue", {"bar": False})
    assert (said(client), pictures_in(path)) == ([], 1)
    press(page, page.locator("#discard"))
    assert (on_screen(page), files_in(path / "unsaved")) == ((None, {}), {})
    page.reload()
    expect(page.locator("#problems")).to_contain_text("does not keep this image")
    expect(page.locator("#start")).to_be_visible()


def test_a_save_whose_answer_is_lost_is_shown_once_the_store_confirms_it(page, client, link):
    keys(page, "3")
    link.cut("PUT", "/review", after_it_arrives=True)
    keys(page, "Control+s")
    expect(page.locator("#saved")).to_contain_text("Not confirmed")
    assert said(client) == [("green", {})]
    page.keyboard.press("4")
    link.mend()
    press(page, page.locator("#discard"))
    saved(page)
    assert (on_screen(page), said(client)) == (("green", {}), [("green", {})])
    expect(page.locator("#problems")).to_be_empty()


def test_a_deletion_whose_answer_is_lost_never_reads_as_saved(page, client, link, path):
    keys(page, "3", "Control+s")
    link.cut("DELETE", "/review", after_it_arrives=True)
    page.click("#delete")
    page.locator("#confirm-dialog [value=yes]").press("Enter")
    expect(page.locator("#saved")).to_contain_text("Not confirmed")
    link.mend()
    expect(page.locator("#saved")).to_contain_text("No review yet")
    settled(page)
    assert (on_screen(page), said(client), pictures_in(path)) == ((None, {}), [], 0)
    opened(page, ("other.png", OTHER))  # with no question about the review that is gone
    expect(page.locator("#caption")).to_have_text("other.png")


def test_trying_a_save_again_saves_the_image_that_it_was_for(start, client, link):
    make_worklist(start, [IMAGE, OTHER])
    keys(start, "1")
    link.drop("/review")
    start.keyboard.press("Control+s")
    start.keyboard.press("n")
    at_position(start, 2)
    expect(start.locator("#problems")).to_contain_text("1.png: the save is not confirmed")
    keys(start, "4")
    link.mend()
    start.get_by_role("button", name="Try again").click()
    assert eventually(lambda: said(client)) == [("red barred", {})]
    assert on_screen(start) == ("blue", {})
    expect(start.locator("#saved")).to_contain_text("Not saved yet")
    keys(start, "p")
    saved(start)


def test_a_change_from_another_window_is_not_overwritten_unasked(page, client):
    keys(page, "3")
    client.save_review(IMAGE, "blue", reviewer="A", replace=True)
    keys(page, "Control+s")
    expect(page.locator("#problems")).to_contain_text("another window")
    assert said(client) == [("blue", {})]
    keys(page, "Control+s")
    assert said(client) == [("green", {})]


def test_two_tabs_keep_each_others_unsaved_answers_and_each_shows_what_is_kept(page):
    second = page.context.new_page()
    second.add_init_script("sessionStorage['dcbm.reviewer'] = 'A'")
    press(page, choice(page, "Bar", "no"))
    second.goto(page.url)
    settled(second)
    press(second, choice(second, "Bar", "yes"))
    expect(page.locator("#notice")).to_contain_text("changed elsewhere")
    assert on_screen(page) == (None, {"bar": True})
    press(page, page.locator("#discard"))
    expect(second.locator("#saved")).to_contain_text("No review yet")


def test_a_window_that_is_behind_replaces_no_unsaved_answer_unseen(page, browser, url, client):
    with visit(browser, url) as other:  # as on another computer, which is told nothing
        opened(other, IMAGE)
        press(page, choice(page, "Bar", "no"))
        keys(page, "3")
        keys(other, "4")
        expect(other.locator("#notice")).to_contain_text("replace the other’s for: the label")
        assert on_screen(other) == ("blue", {"bar": False})

        keys(page, "Control+s")
        expect(page.locator("#problems")).to_contain_text("another window")
        assert (on_screen(page), said(client)) == (("blue", {"bar": False}), [])
        press(page, choice(page, "Dot", "yes"))
        press(other, other.locator("#discard"))
        expect(other.locator("#problems")).to_contain_text("not discarded")
        keys(other, "Control+s")
    assert said(client) == [("blue", {"bar": False, "dot": True})]
    page.evaluate("dispatchEvent(new Event('focus'))")
    saved(page)


def test_answers_that_waited_in_a_tab_join_those_given_elsewhere_meanwhile(page, browser, url):
    keys(page, "3")
    page.route("**/unsaved?*", lambda route: route.abort())
    press(page, choice(page, "Bar", "no"))
    address = page.url
    page.goto("about:blank")
    page.unroute("**/unsaved?*")
    with visit(browser, url) as other:
        opened(other, IMAGE)
        keys(other, "4")
    page.goto(address)
    settled(page)
    assert on_screen(page) == ("blue", {"bar": False})


def test_a_save_that_hangs_lets_the_reviewer_go_on_and_is_reported_until_it_arrives(start, client):
    make_worklist(start, [IMAGE, OTHER])
    keys(start, "1")
    hanging = []
    start.route("**/review?*", lambda route: hanging.append(route))
    start.keyboard.press("Control+Enter")
    start.keyboard.press("n")
    at_position(start, 2)
    expect(start.locator("#problems")).to_contain_text("1.png: saving is not confirmed yet")
    hanging[0].continue_()
    expect(start.locator("#problems")).to_be_empty()
    assert said(client) == [("red barred", {})]
    at_position(start, 2)


@pytest.mark.parametrize("options", [(), ("blind",)], ids=["open", "blind"])
def test_a_review_is_saved_though_its_version_was_deleted(browser, path, tmp_path, options):
    path = shutil.copytree(
        path, tmp_path / "workspace", ignore=shutil.ignore_patterns("reviews", "unsaved", "worklists")
    )
    with local_service(path, access_log=False) as url, visit(browser, url) as page, dcbm.Client(url, "tiny") as client:
        make_worklist(page, [IMAGE, OTHER], "list", *options)
        press(page, choice(page, "Bar", "no"))
        keys(page, "3")
        force_release(path, "tiny", 4)
        eventually(lambda: client.describe().version == 4)
        dcbm.delete_model("tiny@3", force=True, workspace=path)
        keys(page, "Control+s")
        saved(page)
        expect(page.locator("#notice")).to_contain_text("from version 3 to 4")
        expect(page.locator("#problems")).to_be_empty()
        (review,) = client.reviews()
        assert (review.version, review.concepts, bool(review.blind)) == (4, {"bar": False}, bool(options))


def test_a_saved_review_is_found_by_its_file_name_and_its_worklist(start, client):
    make_worklist(start, [IMAGE, OTHER], "monday")
    keys(start, "1", "Control+s")
    opened(start, ("IMG_0417.png", picture("blue", seed=1002)))
    keys(start, "4", "Control+s")
    start.click("#to-reviews")
    found = start.locator("#review-rows li:visible b")
    for query, labels in {"monday": ["Red barred"], "day": [], "0417": ["Blue"]}.items():
        start.fill("#review-search", query)
        expect(found).to_have_text(labels)
    press(start, start.get_by_label("Open: Blue"))
    expect(start.locator("#caption")).to_have_text("IMG_0417.png")
    keys(start, "3", "Control+s")
    assert {(each.filename, each.worklist) for each in client.reviews()} == {
        ("1.png", "monday"),
        ("IMG_0417.png", None),
    }


def test_a_promotion_and_a_rollback_take_nothing_from_the_review(page, client, path):
    def release(version):
        force_release(path, "tiny", version)
        eventually(lambda: client.describe().version == version)

    press(page, choice(page, "Dot", "yes"))
    press(page, label_button(page, "Red plain"))
    release(4)
    try:
        press(page, choice(page, "Bar", "no"))
        expect(page.locator("#notice")).to_contain_text("from version 3 to 4")
        expect(page.locator("#notice")).to_contain_text("does not use: Dot")
    finally:
        release(3)
    keys(page, "Control+s")
    assert said(client) == [on_screen(page)] == [("red plain", {"bar": False, "dot": True})]


def test_behind_a_proxy_no_name_is_asked_for(browser, path, client):
    signed_in = {"reviewer": None, "extra_http_headers": {"X-User": "reader@clinic.example"}}
    with local_service(path, user_header="X-User", access_log=False) as url, visit(browser, url, **signed_in) as page:
        opened(page, IMAGE)
        keys(page, "1", "Control+s")
        expect(page.locator("#who")).to_have_text("reader@clinic.example")
    assert [review.reviewer for review in client.reviews()] == ["reader@clinic.example"]


def test_an_erased_case_id_is_refused_and_one_that_begins_with_it_is_not(browser, released, tmp_path):
    path = copy_of(released, tmp_path)
    dcbm.erase("tiny", subject="subject 1", workspace=path)
    with local_service(path, access_log=False) as url, visit(browser, url) as page:
        opened(page, IMAGE)
        keys(page, "1")
        page.fill("#case", "subject 1")
        expect(page.locator("#problems")).to_contain_text("was erased")
        keys(page, "Control+s")
        expect(page.locator("#problems")).to_contain_text("the save is not confirmed")
        assert pictures_in(path) == 0
        page.fill("#case", "subject 12")
        expect(page.locator("#saved")).to_have_attribute("data-state", "kept")
        expect(page.locator("#problems")).to_be_empty()
        expect(page.locator("#notice")).to_be_hidden()
        assert on_screen(page) == ("red barred", {})
