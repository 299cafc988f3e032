"""Reviews and the page on `dcbm serve` itself, with two replicas and a token. The last test kills the service."""

import itertools
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect
from support.browser import choice, chromium, label_button, needs_chromium, obedient_copy, pick, visit
from support.reviewing import with_exif
from support.service import ServeProcess
from support.tiny import picture
from support.waiting import eventually

import dcbm
from dcbm.client import ServiceError
from dcbm.reviews.records import bare_picture, read_picture, read_reviews
from dcbm.store.workspace import open_workspace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(released, tmp_path_factory):
    return open_workspace(obedient_copy(released, tmp_path_factory.mktemp("live-reviews")))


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
    with chromium() as browser, visit(browser, service.url) as page:
        for token, why in (("wrong", "protected"), (f" {service.token} ", "not accepted")):
            expect(page.locator("#token-why")).to_contain_text(why)
            page.fill("#token", token)
            page.press("#token", "Enter")
        expect(page.locator("#sample-list img")).to_have_count(6)
        page.reload()  # and it is not asked for again
        pick(page, with_exif(picture("red", bar=True, seed=1000)))
        choice(page, "Bar", "no").click()
        expect(page.locator("#label")).to_have_text("Red plain")
        label_button(page, "Red plain").click()
        page.fill("#reviewer", "Zoë")
        page.fill("#case", "007")
        page.click("#save")
        expect(page.locator("#save")).to_have_text("Saved")
    (review,) = client.reviews()
    assert (review.label, review.concepts) == ("red plain", {"bar": False})
    assert (review.reviewer, review.case_id) == ("Zoë", "007")
    assert client.delete_review(review.id)


def test_racing_retries_make_one_review_each_although_a_replica_is_killed(service, client, store):
    with ThreadPoolExecutor(8) as pool:
        saves = [pool.submit(save, client, "race", number) for number in range(40) for _ in range(3)]
        saves[30].result()
        replicas_of(service)[0].kill()
        answers = [each.result() for each in saves]
    kept = stored(store, "race")
    assert len(kept) == 40
    assert all(dict(answer) == dict(kept[answer.id]) for answer in answers)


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
    assert all(dict(review) == dict(kept[review.id]) for review in acknowledged)
