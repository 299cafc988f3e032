"""Reviews and the page on `dcbm serve` itself, with two replicas and a token. The last test kills the service.

The workspace is in a bucket where SeaweedFS is installed, and otherwise in a folder.
"""

import itertools
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import psutil
import pytest
from playwright.sync_api import expect
from support.browser import (
    at_position,
    choice,
    chromium,
    keys,
    label_button,
    needs_chromium,
    obedient_copy,
    on_screen,
    pick,
    saved,
    visit,
)
from support.reviewing import files_in, with_exif
from support.s3 import bucket
from support.service import ServeProcess, force_release
from support.tiny import CLASSES, COLOURS, picture
from support.waiting import eventually

import dcbm
from dcbm.client import ServiceError
from dcbm.errors import StaleStateError
from dcbm.reviews.pictures import bare_picture
from dcbm.reviews.records import picture_files, read_picture, read_reviews
from dcbm.store.workspace import open_workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(request, released, tmp_path_factory):
    path = obedient_copy(released, tmp_path_factory.mktemp("live-reviews"))
    if not shutil.which("weed"):
        yield open_workspace(path)
        return
    with bucket(request.getfixturevalue("s3_server")) as uri:
        store = open_workspace(uri)
        for file, data in files_in(path).items():
            store.create(str(file.relative_to(path)), data)
        yield store


@pytest.fixture(scope="module")
def service(store):
    replicas = "--cpus 0.25 --min-replicas 2 --max-replicas 2"
    # A killed service cannot remove Ray's folder, whose path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as logs, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", logs)
        with ServeProcess(store.uri, *replicas.split(), token="secret") as running:
            eventually(lambda: len(replicas_of(running)) == 2)
            yield running


@pytest.fixture
def client(service):
    with dcbm.Client(service.url, "tiny", token=service.token, retry_for=240) as client:
        yield client


def replicas_of(service):
    return service.processes("ServeReplica")


def save(client, prefix, number):
    return client.save_review(picture(seed=number), "red plain", {"bar": False}, reviewer="A", id=f"{prefix}-{number}")


def stored(store, prefix):
    """By id, each checked against the image that was sent under that id."""
    reviews = {review.id: review for review in read_reviews(store, "tiny") if review.id.startswith(prefix)}
    for review in reviews.values():
        assert read_picture(store, review) == bare_picture(picture(seed=int(review.id.partition("-")[2])))
    return reviews


@needs_chromium
def test_an_expert_gives_the_token_corrects_and_saves(service, client):
    with chromium() as browser, visit(browser, service.url, reviewer=None) as page:
        for token, why in (("wrong", "protected"), (f" {service.token} ", "not accepted")):
            expect(page.locator("#token-why")).to_contain_text(why)
            page.fill("#token", token)
            page.press("#token", "Enter")
        expect(page.locator("#sample-list img")).to_have_count(6)
        page.reload()  # and it is not asked for again
        pick(page, with_exif(picture("red", bar=True, seed=1000)))
        page.fill("#reviewer", "Zoë")
        keys(page, "Enter")
        choice(page, "Bar", "no").click()
        expect(page.locator("#label")).to_have_text("Red plain")
        label_button(page, "Red plain").click()
        page.fill("#case", "007")
        page.click("#save")
        saved(page)
    (review,) = client.reviews()
    assert (review.label, review.concepts) == ("red plain", {"bar": False})
    assert (review.reviewer, review.case_id) == ("Zoë", "007")
    assert client.delete_review(review.id)


class Expert:
    """Works with the keyboard alone, and notes what was on screen under each picture at each save."""

    def __init__(self, page, token, seed):
        self.page, self.shown, self._random = page, {}, Random(seed)
        page.locator("#token").wait_for()
        page.keyboard.type(f"{token}\n")
        expect(page.locator("#start-title")).to_be_focused()
        page.keyboard.press("Tab")
        keys(page, "Enter")

    def answer(self):
        down = ["ArrowDown"] * self._random.randrange(3)
        keys(self.page, "c", *down, *["ArrowRight"] * self._random.randrange(2), "Space")
        keys(self.page, self._random.choice("1234"))

    def save(self, key="Control+Enter"):
        self.shown[self.page.inner_text("#caption")] = on_screen(self.page)
        self.page.keyboard.press(key)
        self.page.locator("body:not(.working) :is(#desk[aria-busy=false], #start):visible").wait_for()


@needs_chromium
def test_fifty_images_by_keyboard_with_a_reload_a_lost_reply_a_promotion_and_a_colleague(
    service, client, store, tmp_path
):
    files = {f"{seed}.png": picture(list(COLOURS)[seed % 3], seed=3000 + seed) for seed in range(50)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    dcbm.review_queue("tiny", tmp_path, worklist="day", workspace=store.uri)

    losing, lost = threading.Event(), []

    def lose_the_reply(route):
        if not losing.is_set():
            return route.continue_()
        lost.append(route.fetch().status)
        return route.abort()

    with chromium() as browser, visit(browser, service.url, 1366, 650) as page:
        page.route("**/review?*", lose_the_reply)  # well ahead, since a new route can miss the next request
        first = Expert(page, service.token, seed=0)
        for _ in range(8):
            first.answer(), first.save()

        first.answer()
        before = on_screen(page)
        page.reload()
        at_position(page, 9)
        assert on_screen(page) == before
        losing.set()
        first.save()
        at_position(page, 10)
        losing.clear()
        assert set(lost) == {200}

        keys(page, "p", "p")  # a second thought
        assert on_screen(page) == first.shown[page.inner_text("#caption")]
        first.answer(), first.save()
        at_position(page, 10)

        keys(page, "c")
        while not choice(page, "Dot", "").first.evaluate("b => b.parentNode.contains(document.activeElement)"):
            keys(page, "ArrowDown")
        keys(page, "Space")
        force_release(store.uri, "tiny", 4)
        eventually(lambda: {client.describe().version for _ in range(20)} == {4})
        keys(page, "1")
        expect(page.locator("#version")).to_contain_text("version 4")
        assert "dot" in on_screen(page)[1]
        first.save()

        with visit(browser, service.url, 1280, 800, reviewer="B") as other:
            second = Expert(other, service.token, seed=1)
            at_position(other, 12)
            for _ in range(5):
                first.answer(), second.answer(), second.save(), first.save()
            second.answer(), second.save("Control+s")
        while page.locator("#desk").is_visible():
            first.answer(), first.save()
        expect(page.locator("#notice")).to_contain_text("finished, with 50 images reviewed")

    names = {bare_picture(data): name for name, data in files.items()}
    reviews = read_reviews(store, "tiny")
    in_store = [(names[read_picture(store, each)], each.reviewer, (each.label, each.concepts)) for each in reviews]
    shown = [(name, who, said) for who, expert in (("A", first), ("B", second)) for name, said in expert.shown.items()]
    assert sorted(in_store) == sorted(shown)
    assert sorted(name for name, _, _ in shown) == sorted(files)
    assert len(picture_files(store, "tiny")) == 50
    assert not any(store.children(f"unsaved/tiny/{folder}") for folder in store.children("unsaved/tiny"))
    assert [(each.name, each.total, each.done) for each in client.worklists()] == [("day", 50, 50)]


def test_racing_replacements_leave_one_review_and_one_picture(client, store):
    def replace(label):
        with suppress(StaleStateError):
            return client.save_review(picture(seed=900), label, reviewer="C", replace=True)

    with ThreadPoolExecutor(8) as pool:
        answers = [answer for answer in pool.map(replace, CLASSES * 4) if answer]
    (review,) = (review for review in client.reviews() if review.reviewer == "C")
    assert review == max(answers, key=lambda answer: answer.revision)
    assert [file.revision for file in picture_files(store, "tiny") if file.id == review.id] == [review.revision]


def test_racing_retries_make_one_review_each_although_a_replica_is_killed(service, client, store):
    with ThreadPoolExecutor(8) as pool:
        saves = [pool.submit(save, client, "race", number) for number in range(40) for _ in range(3)]
        saves[30].result()
        replicas_of(service)[0].kill()
        answers = [each.result() for each in saves]
    kept = stored(store, "race")
    assert len(kept) == 40
    assert all(dict(answer).items() <= dict(kept[answer.id]).items() for answer in answers)


def test_every_acknowledged_review_outlives_a_kill_of_the_whole_service(service, store):
    acknowledged, numbers, killed = [], itertools.count(), threading.Event()

    def keep_saving():
        with dcbm.Client(service.url, "tiny", token=service.token, retry_for=0) as client:
            while not killed.is_set():
                with suppress(ServiceError):
                    acknowledged.append(save(client, "kill", next(numbers)))

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(keep_saving) for _ in range(4)]
        try:
            eventually(lambda: len(acknowledged) >= 20, every=0.01)
            for process in (*replicas_of(service), *service.processes(), service.process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        finally:
            killed.set()
        for caller in callers:
            caller.result()
    kept = stored(store, "kill")
    assert all(dict(review).items() <= dict(kept[review.id]).items() for review in acknowledged)
