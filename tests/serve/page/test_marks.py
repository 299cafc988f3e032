import json

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from support.browser import keys, label_button, opened, press, saved, settled, visit
from support.service import force_release, local_service
from support.spots import Spots, png, spot
from support.waiting import eventually

import dcbm

pytestmark = pytest.mark.slow

PLACES = [(0.2, 0.3), (0.8, 0.25), (0.5, 0.75), (0.3, 0.6), (0.7, 0.5)]


def point_at_spot(page):
    page.locator("#rows li").filter(has=page.get_by_title("spot", exact=True)).hover()


def click(page, x, y):
    box = page.locator("#layer").bounding_box()
    page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    settled(page)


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
            point_at_spot(page)
            expect(page.locator("#where-words")).to_have_text("Spot: no map.")
            expect(page.locator("#map")).to_be_hidden()
            press(page, page.locator("#mark-where"))
            click(page, *place)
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
        point_at_spot(page)
        expect(page.locator("#map")).to_be_visible()
        assert pin(page) == (0.85, 0.8)
        shade = page.evaluate("[...document.getElementById('map').getContext('2d').getImageData(0, 0, 16, 16).data]")[
            3::4
        ]
        assert divmod(shade.index(0), 16) == pytest.approx((12.3, 13.1), abs=1.5)

        click(page, 0.2, 0.2)
        assert pin(page) == (0.2, 0.2)
        press(page, page.locator("#not-there"))
        expect(page.locator("#rows")).to_contain_text("inferred, not seen")
        keys(page, "Control+z", "Control+z")
        assert pin(page) == (0.85, 0.8)
