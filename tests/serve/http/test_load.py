"""The work of a step and a save does not grow with the reviews, and what a replica remembers stays true."""

import shutil
from collections import Counter
from contextlib import ExitStack
from itertools import count

import pytest
from starlette.testclient import TestClient
from support.crowd import READERS, STUDY, Reader, fill
from support.reviewing import resaved, review
from support.s3 import bucket
from support.service import application, copy_of
from support.tiny import picture

import dcbm
from dcbm.reviews import accuracy, journal, records
from dcbm.reviews.accuracy import ReviewScorer
from dcbm.reviews.disagreements import compared_images
from dcbm.reviews.index import index_of
from dcbm.reviews.pictures import Picture
from dcbm.reviews.places import Bookmark, summaries
from dcbm.reviews.readings import Readings
from dcbm.reviews.vocabulary import vocabulary
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace


def work_of_a_turn(released, folder, reviews):
    """What one reader's step and save, and the scoring of that, ask of the store and of the backbone."""
    path, work = copy_of(released, folder), Counter()
    reached = fill(open_workspace(path), "tiny", reviews, length=300)
    backend = (app := application(path, access_log=False)).state.backend
    scorer, versions = ReviewScorer(backend.store, "tiny"), backend.catalog.loaded()
    http = TestClient(app)  # not entered, so that no timer runs

    def turn(reader):
        size = reader.step()
        reader.save()
        return size, scorer.scores(versions)[1][1], scorer.checks(versions)[1].cases

    def counting(name, real):
        def counted(*arguments):
            result = real(*arguments)
            work[name] += 1
            work["names listed"] += len(result) if name == "starting_with" else 0
            work["listings of reviews"] += name == "starting_with" and arguments[0].startswith("reviews/")
            return result

        return counted

    def call(method, route, **options):
        return http.request(method, f"/v1/models/tiny/{route}", **options).raise_for_status()

    reader = Reader(call, READERS[0], reached)
    _, scored, sampled = turn(reader)
    for name in ("read", "exists", "starting_with", "create", "delete"):
        setattr(backend.store, name, counting(name, getattr(backend.store, name)))
    versions[0].extract = counting("backbone", versions[0].extract)
    size, *judged = turn(reader)
    assert judged == [scored + 1, sampled + 1]
    return work, size


def test_a_step_and_a_save_take_the_same_work_with_ten_times_the_reviews(released, tmp_path):
    (few, _), (many, size) = (work_of_a_turn(released, tmp_path / str(n), n) for n in (30, 300))
    assert few == many
    assert (many["listings of reviews"], size < 1000) == (0, True)
    assert many["backbone"] == 2  # for the reader, and once for both the accuracy and the promises


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def workspace(request, released, tmp_path):
    with ExitStack() as stack:
        if request.param == "folder":
            yield str(copy_of(released, tmp_path))
            return
        copy = open_workspace(stack.enter_context(bucket(request.getfixturevalue("s3_server"))))
        for file in released.store.files():
            if not file.key.startswith("."):
                copy.create(file.key, released.store.read(file.key))
        yield copy.uri


def save(store, reviewer, image, label, **more):
    about, readings = vocabulary(store, "tiny", 1), Readings(store, "tiny", reviewer)
    draft = records.draft_review(about, "new", image, label=label, concepts={}, reviewer=reviewer, **more)
    return readings.save(*draft, readings.read(draft[0].image).stamp, blind=True)


def make_sample(store, files):
    worklist = Worklist(store, "tiny", STUDY)
    items = [worklist.add_picture(Picture.of(file, vocabulary(store, "tiny").rendering), "a.png") for file in files]
    worklist.complete(items, everyone_reads_all=False, blind=True, is_sample=True)
    return worklist


class Replica:
    def __init__(self, workspace, predictor):
        self.store, self._versions = open_workspace(workspace), [predictor]
        self._scorer = ReviewScorer(self.store, "tiny")

    def says(self):
        readings, lists = Readings(self.store, "tiny", "A"), summaries(self.store, "tiny")
        items = Bookmark(readings, STUDY).items() if lists else []
        return {
            "scores": self._scorer.scores(self._versions),
            "checks": self._scorer.checks(self._versions),
            "compared": list(compared_images(self.store, "tiny")),
            "mine": readings.read_all(),
            "lists": (lists, items, [readings.unread_blind()(item.image) for item in items]),
        }


def test_a_replica_that_follows_says_what_a_new_one_says(workspace, monkeypatch):
    monkeypatch.setattr(accuracy, "LATEST_IMAGES", 3)
    monkeypatch.setattr(journal, "KEPT", 4)
    monkeypatch.setattr(journal, "TRIMMED_AT_ONCE", 2)
    predictor, other = dcbm.load("tiny@1", workspace=workspace), open_workspace(workspace)
    files = [resaved(picture(colour, True, seed=8000 + at), side=96) for at, colour in enumerate(["green", "blue"] * 3)]
    following, idle = Replica(workspace, predictor), Replica(workspace, predictor)
    make_sample(other, files[:4])

    def withdraw(reviewer, file):
        image, readings = Picture.of(file, predictor.rendering).checksum, Readings(other, "tiny", reviewer)
        readings.delete(image, readings.read(image).stamp)

    def under_the_same_id():
        records.delete_review(other, "tiny", "mine")
        review(other, "mine", files[4], "blue", reviewer="C")

    def settle():
        wrong = next(
            own for own in dcbm.list_reviews("tiny", conflicts=True, workspace=workspace) if own.reviewer == "B"
        )
        dcbm.settle_review("tiny", wrong.id, reviewer="D", workspace=workspace)

    changes = [
        lambda: save(following.store, "A", files[0], "green"),
        lambda: save(other, "A", files[1], "blue", case_id="patient 77"),
        lambda: save(other, "B", resaved(files[0], "JPEG", quality=95), "blue"),  # a copy, which disagrees
        settle,
        lambda: review(other, "mine", files[4], "green"),
        under_the_same_id,
        lambda: save(other, "B", files[2], "green"),
        lambda: save(other, "A", files[0], "red plain"),
        lambda: withdraw("B", files[2]),
        lambda: dcbm.erase("tiny", subject="patient 77", workspace=workspace),
        lambda: Worklist(other, "tiny", STUDY).delete() and make_sample(other, files[3:]),
        lambda: Worklist(other, "tiny", STUDY).delete(),
    ]
    said = [idle.says(), following.says()]
    for change in changes:
        change()
        said.append(following.says())
        assert said[-1] == Replica(workspace, predictor).says() != said[-2]
    assert idle.says() == said[-1]
    assert [each["scores"][1][1] for each in said[1:]] == [0, 1, 2, 1, 2, 3, 3, 3, 3, 2, 1, 1, 1]
    assert [each["checks"][1].cases for each in said[1:-1]] == [0, 1, 2, 2, 2, 2, 2, 3, 3, 2, 1, 0]
    assert len(other.children("reviews/tiny/changes")) <= 6


def test_a_scorer_answers_for_other_versions_as_a_new_one_does_and_only_once(released, tmp_path):
    store = open_workspace(path := copy_of(released, tmp_path))
    fill(store, "tiny", 30, length=10)
    first, second = (dcbm.load(f"tiny@{version}", workspace=path) for version in (1, 2))
    scorer = ReviewScorer(store, "tiny")
    for versions in ([first], [first, second], [second]):
        scores, checks, new = scorer.scores(versions), scorer.checks(versions), ReviewScorer(store, "tiny")
        assert (scores, checks) == (new.scores(versions), new.checks(versions))
        assert list(scores) == list(checks) == [own.version for own in versions]
        assert scorer.scores(versions) is scores


def test_a_change_is_seen_after_the_journal_was_deleted(store):
    for seed in range(4):
        review(store, f"r{seed}", picture(seed=seed))
    shutil.rmtree(store.root / "reviews/tiny/changes")
    review(other := open_workspace(store.root), "new", picture(seed=4))
    records.delete_review(store, "tiny", "r0")  # it announces this above a gap
    assert not index_of(other, "tiny").refresh().head("r0")


def test_a_replica_that_has_missed_more_than_the_journal_keeps_loses_nothing(store, monkeypatch):
    monkeypatch.setattr(journal, "KEPT", 2)
    monkeypatch.setattr(journal, "TRIMMED_AT_ONCE", 2)
    behind, watching, seeds = open_workspace(store.root), open_workspace(store.root), count()
    for writer in (behind, behind, *[store] * 8):
        review(writer, f"r{(seed := next(seeds))}", picture(seed=seed))
    index_of(watching, "tiny").refresh()
    records.delete_review(behind, "tiny", "r0")  # it announces this from a number that was trimmed
    for reader in (watching, behind, store):
        assert sorted(index_of(reader, "tiny").refresh().ids()) == [f"r{number}" for number in range(1, 10)]


def test_what_nobody_announced_is_found_by_its_id_or_by_the_next_listing(store, tmp_path, monkeypatch):
    other = open_workspace(store.root)
    review(store, "first", picture())
    index_of(other, "tiny").refresh()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(journal.Journal, "announce", lambda *_: 1 / 0)
        review(store, "cut-short", picture(seed=1))
    assert records.read_review(store, "tiny", "cut-short")
    assert index_of(other, "tiny").refresh().head("cut-short")

    review(open_workspace(tmp_path / "backup"), "copied", picture(seed=2))
    without_journal = {"ignore": shutil.ignore_patterns("changes"), "dirs_exist_ok": True}
    shutil.copytree(tmp_path / "backup/reviews", store.root / "reviews", **without_journal)
    (store.root / "reviews/tiny/first.json").unlink()
    index_of(other, "tiny").check()
    for reader in (other, store):
        assert sorted(index_of(reader, "tiny").refresh().ids()) == ["copied", "cut-short"]


def test_an_erasure_takes_the_id_of_a_deleted_review_from_the_journal(released, tmp_path):
    store = open_workspace(copy_of(released, tmp_path))
    review(store, "subject-3-left", picture(seed=8000))
    records.delete_review(store, "tiny", "subject-3-left")

    def is_named():
        return any(b"subject-3" in store.read(file.key) for file in store.files("reviews"))

    assert is_named()
    dcbm.erase("tiny", subject="subject 3", workspace=store.uri)
    assert not is_named()
