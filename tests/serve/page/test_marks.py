import json
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import ImageChops
from playwright.sync_api import expect
from support.browser import (
    LAPTOP,
    TABLET,
    choice,
    in_sight,
    keys,
    label_button,
    needs_chromium,
    opened,
    press,
    reach,
    row,
    saved,
    settled,
    visit,
)
from support.service import force_release, local_service
from support.spots import Spots, png, spot
from support.waiting import eventually

import dcbm

pytestmark = [pytest.mark.slow, needs_chromium]

PLACES = [(0.2, 0.3), (0.8, 0.25), (0.5, 0.75), (0.3, 0.6), (0.7, 0.5)]
BOTH = {"red": (0.25, 0.3), "blue": (0.75, 0.7)}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """The workspace and the address of a model that has a map of `spot`."""
    spots = Spots(tmp_path_factory.mktemp("marked"))
    spots.import_marks(spots.marks, "marked")
    spots.train("marked", second_look=False)
    force_release(spots.path, "marked", 1)
    with local_service(spots.path, access_log=False) as url:
        yield spots.path, url


@pytest.fixture(params=[LAPTOP, TABLET], ids=["mouse", "touch"])
def desk(browser, marked, request):
    """With a picture that has a red spot and a blue one, so that a mark changes what the model reads."""
    path, url = marked
    for folder in ("reviews", "unsaved"):
        shutil.rmtree(path / folder, ignore_errors=True)
    red, blue = spot("red", *BOTH["red"]), spot("blue", *BOTH["blue"])
    red.paste(
        blue, mask=ImageChops.difference(blue, spot(None, 0, 0)).convert("L").point(lambda level: 255 * bool(level))
    )
    with visit(browser, url, **request.param) as page:
        opened(page, png(red))
        yield page


def show(page, concept):
    reach(page, row(page, concept).locator(".where"))


def mark(page, x, y):
    reach(page, page.locator("#mark-where"))
    reach(page, page.locator("#layer"), x, y)


def read_and_other(page):
    read = row(page, "Spot").locator(".guess").inner_text().split()[0]
    return read, "blue" if read == "red" else "red"


def enlarges(page):
    reach(page, page.locator("#layer"), 0.5, 0.1)
    expect(page.locator("#zoom-dialog")).to_be_visible()
    keys(page, "Escape")


def pin(page):
    """On the picture itself, which is 3 by 2 and centred in its frame."""
    frame, own = (page.locator(part).bounding_box() for part in ("#picture", "#pin"))
    width = min(frame["width"], 1.5 * frame["height"])
    across, down = (
        own[at] + own[size] / 2 - frame[at] - frame[size] / 2 for at, size in (("x", "width"), ("y", "height"))
    )
    return pytest.approx((0.5 + across / width, 0.5 + 1.5 * down / width), abs=0.06)


def test_five_clicks_are_merged_and_trained_on_and_the_map_lands_on_the_place(browser, tmp_path):
    spots = Spots(tmp_path)
    spots.train("spots")
    force_release(spots.path, "spots", 1)
    with local_service(spots.path, access_log=False) as url, visit(browser, url) as page:
        for number, place in enumerate(PLACES):
            colour = ("red", "blue")[number % 2]
            opened(page, png(spot(colour, *place, seed=900 + number)))
            show(page, "Spot")
            expect(page.locator("#where-words")).to_have_text("Spot: the model has no map of it.")
            expect(page.locator("#map")).to_be_hidden()
            mark(page, *place)
            assert pin(page) == place
            press(page, label_button(page, f"{colour.title()} kind"))
            keys(page, "Control+s")
            saved(page)
        dcbm.export_reviews("spots", tmp_path / "out.parquet", workspace=spots.path)
        exported = [json.loads(marks)["spot"] for marks in pq.read_table(tmp_path / "out.parquet")["marks"].to_pylist()]
        assert exported == [pytest.approx(place, abs=0.02) for place in PLACES]
        dcbm.merge_reviews("spots", workspace=spots.path)
        spots.train("spots")
        force_release(spots.path, "spots", 2)
        with dcbm.Client(url, "spots") as client:
            eventually(lambda: client.describe().version == 2)

        opened(page, png(spot("blue", 0.85, 0.8, seed=950)))
        show(page, "Spot")
        expect(page.locator("#map")).to_be_visible()
        assert pin(page) == (0.85, 0.8)
        shade = page.evaluate("[...document.getElementById('map').getContext('2d').getImageData(0, 0, 16, 16).data]")[
            3::4
        ]
        assert divmod(shade.index(0), 16) == pytest.approx((12.3, 13.1), abs=1.5)

        mark(page, 0.2, 0.2)
        assert pin(page) == (0.2, 0.2)
        press(page, page.locator("#not-there"))
        expect(page.locator("#rows")).to_contain_text("inferred, not seen")
        keys(page, "Control+z", "Control+z")
        assert pin(page) == (0.85, 0.8)


def test_a_place_is_seen_without_answering_and_only_a_mark_that_was_asked_for_is_stored(desk, marked):
    reach(desk, choice(desk, "Spot", "red"))
    enlarges(desk)
    keys(desk, "Control+z")
    show(desk, "Spot")
    expect(desk.locator("#map")).to_be_visible()
    expect(desk.locator("#rows [aria-pressed=true]")).to_have_count(0)
    enlarges(desk)
    reach(desk, desk.locator("#mark-where"))
    reach(desk, choice(desk, "Light", "no"))  # doing anything else gives the mark up
    enlarges(desk)
    expect(desk.locator("#summary")).not_to_contain_text("Marked")

    reach(desk, desk.locator("#mark-where"))
    row(desk, "Light").hover()
    reach(desk, desk.locator("#layer"), 0.6, 0.95)
    enlarges(desk)
    expect(desk.locator("#summary")).to_contain_text("Marked: Spot.")
    show(desk, "Light")
    reach(desk, desk.locator("#not-there"))
    reach(desk, label_button(desk, "Red kind"))
    expect(desk.locator("#summary")).to_contain_text("Marked: Spot. Not in this picture: Light.")
    in_sight(desk, tuple(desk.viewport_size.values()), "#summary", "#where", "#save")
    reach(desk, desk.locator("#save"))
    saved(desk)
    (review,) = dcbm.list_reviews("marked", workspace=marked[0])
    assert review.marks == {"spot": pytest.approx((0.6, 0.95), abs=0.02), "light": None}

    desk.reload()
    settled(desk)
    reach(desk, desk.locator("#summary").get_by_role("button", name="Spot"))
    assert pin(desk) == (0.6, 0.95)


def test_a_mark_rewrites_neither_the_models_own_answer_nor_a_correction_and_moves_no_row(desk):
    read, other = read_and_other(desk)
    before = f"Before: {desk.inner_text('#label')}, {desk.inner_text('#sureness')}."
    reach(desk, label_button(desk, "Red kind"))
    reach(desk, choice(desk, "Spot", other))
    show(desk, "Spot")
    rows = [(each, each.bounding_box()) for each in desk.locator("#rows li").element_handles()]
    mark(desk, *BOTH[other])
    assert all(each.bounding_box() == box for each, box in rows)
    for _ in ("as marked", "and reloaded"):
        expect(desk.locator("#label")).to_have_text(f"{other.title()} kind")
        expect(desk.locator("#before")).to_have_text(before)
        expect(row(desk, "Spot")).to_contain_text(f"Corrected from {read}.")
        expect(desk.locator("#summary")).to_contain_text("1 concept corrected")
        desk.reload()
        settled(desk)


def test_confirming_what_is_blue_counts_as_confirming_also_where_a_mark_has_moved_it(desk):
    read, other = read_and_other(desk)
    show(desk, "Spot")
    mark(desk, *BOTH[other])
    expect(desk.locator("#answer-title")).to_contain_text("given yours")
    expect(row(desk, "Spot").locator(".guess")).to_contain_text(other)
    expect(row(desk, "Spot")).to_contain_text(f"Was {read} before your input.")
    reach(desk, label_button(desk, "Red kind"))
    reach(desk, desk.locator("#confirm-rest"))
    for _ in ("as confirmed", "and reloaded"):
        expect(row(desk, "Spot")).to_contain_text(f"Confirmed; was {read}.")
        expect(desk.locator("#summary")).to_contain_text("confirmed")
        expect(desk.locator("#summary")).not_to_contain_text("corrected")
        desk.reload()
        settled(desk)
