"""Inputs on the page: typed in, or brought by a worklist."""

import pytest
from playwright.sync_api import expect
from support.browser import at_position, keys, needs_chromium, opened, press, saved, settled, visit
from support.service import copy_of, local_service
from support.tiny import picture

import dcbm

pytestmark = [pytest.mark.slow, needs_chromium]

MOLE = picture("red", seed=999)


@pytest.fixture
def own_path(moles, tmp_path):
    return copy_of(moles, tmp_path)


@pytest.fixture
def own_url(own_path):
    with local_service(own_path) as url:
        yield url


def give_size(page, text):
    page.get_by_label("size mm").fill(text)
    keys(page, "Tab")


def save_as(page, label):
    press(page, page.locator(f"#labels button[value={label}]"))
    keys(page, "Control+s")
    saved(page)


def test_typed_inputs_change_the_answer_and_are_saved(browser, own_url, own_path):
    with visit(browser, own_url) as page:
        opened(page, MOLE)
        give_size(page, "13")
        expect(page.locator("#input-rows small").first).to_have_text("towards melanoma")
        expect(page.locator("#why-title")).to_contain_text("Melanoma", ignore_case=True)
        expect(page.locator("#for")).to_contain_text("size mm13", ignore_case=True)
        expect(page.locator("#alone")).to_contain_text("they and the inputs")
        give_size(page, "3")
        page.get_by_label("site").select_option("arm")
        settled(page)
        expect(page.locator("#input-rows small").first).to_have_text("towards nevus")
        save_as(page, "nevus")
    assert [review.inputs for review in dcbm.list_reviews(workspace=own_path)] == [{"size_mm": 3, "site": "arm"}]


@pytest.mark.parametrize("blind", [False, True])
def test_a_worklist_brings_the_inputs_of_its_table(blind, browser, own_url, own_path, tmp_path):
    (tmp_path / "a.png").write_bytes(MOLE)
    (tmp_path / "new.csv").write_text("image,size_mm,site,name\na.png,3,arm,Jo Patient\n")
    queue = dcbm.review_queue("moles", tmp_path / "new.csv", worklist="ward", blind=blind, workspace=own_path)
    assert [image.label for image in queue.images] == ["nevus"]
    assert not any(b"Jo Patient" in file.read_bytes() for file in own_path.glob("worklists/**/*.json"))
    with visit(browser, own_url) as page:
        press(page, page.get_by_role("button", name="ward").first)
        at_position(page, 1)
        expect(page.get_by_label("size mm")).to_have_value("3")
        expect(page.locator("#input-rows small").first).to_have_text("" if blind else "towards nevus")
        save_as(page, "nevus")
    assert [review.inputs for review in dcbm.list_reviews(workspace=own_path)] == [{"size_mm": 3, "site": "arm"}]
