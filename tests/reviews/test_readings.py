"""One review for an image and a reviewer, and places in a worklist, in a folder and in a bucket."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest
from support.reviewing import review
from support.s3 import bucket
from support.tiny import CLASSES, CONCEPTS, picture

from dcbm.data.scans import AS_STORED
from dcbm.errors import NotFoundError
from dcbm.reviews import places, records
from dcbm.reviews.pictures import Picture
from dcbm.reviews.places import Bookmark, summaries
from dcbm.reviews.readings import Readings
from dcbm.reviews.records import OutdatedError
from dcbm.reviews.unsaved import Answers
from dcbm.reviews.vocabulary import Reviewed
from dcbm.reviews.worklists import Worklist, WorklistError
from dcbm.store.workspace import open_workspace

PICTURES = [Picture.of(picture(seed=seed), AS_STORED) for seed in range(8)]
ONE = PICTURES[0]


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def store(request, tmp_path):
    if request.param == "folder":
        yield open_workspace(tmp_path)
        return
    with bucket(request.getfixturevalue("s3_server")) as uri:
        yield open_workspace(uri)


@pytest.fixture
def mine(store):
    return Readings(store, "tiny", "A")


def save(readings, label, stamp=None, image=ONE):
    said = {"label": label, "concepts": {}, "reviewer": readings.reviewer}
    draft = records.draft_review(Reviewed("tiny", 1, CLASSES, CONCEPTS), "new", image, **said)
    return readings.save(*draft, stamp or readings.read(image.checksum).stamp)


def labels(store):
    reviews = records.read_reviews(store, "tiny")
    assert all(records.read_picture(store, each) for each in reviews)
    return [each.label for each in reviews]


def worklist(store, everyone_reads_all=False):
    made = Worklist(store, "tiny", "list")
    items = [made.add_picture(each, "file.png") for each in PICTURES]
    made.complete(items, everyone_reads_all=everyone_reads_all, blind=False)
    return made


def test_of_rival_changes_one_wins(store, mine):
    def attempt(label):
        with suppress(OutdatedError):
            return save(mine, label, stamp).review.label

    for rivals in (CLASSES[:2], CLASSES[2:]):
        stamp = mine.read(ONE.checksum).stamp
        with ThreadPoolExecutor(6) as pool:
            (winner,) = set(filter(None, pool.map(attempt, rivals * 3)))
        assert (labels(store), len(records.picture_files(store, "tiny"))) == ([winner], 1)


def test_a_request_that_comes_late_changes_nothing(store, mine):
    vacant = mine.read(ONE.checksum).stamp
    first = save(mine, "green")
    assert save(mine, "green", vacant) == first
    second = save(mine, "blue")
    late = [lambda: save(mine, "green", vacant), lambda: mine.keep(ONE, Answers(), first.stamp, None, "")]
    for request in [*late, lambda: mine.delete(ONE.checksum, first.stamp)]:
        with pytest.raises(OutdatedError):
            request()
    assert not records.write_revision(store, first.review, ONE.data)  # its number is free again
    assert labels(store) == ["blue"]
    mine.delete(ONE.checksum, second.stamp)
    for request in late:
        with pytest.raises(OutdatedError):
            request()
    assert (labels(store), records.review_ids(store, "tiny"), records.picture_files(store, "tiny")) == ([], [], [])


def test_a_change_that_is_cut_short_at_any_step_leaves_the_old_review_or_the_new(store, mine, monkeypatch):
    def failing(act, steps):
        return lambda *arguments: act(*arguments) if next(steps, False) else 1 / 0

    seen = set()
    for last in count():
        stamp, steps = save(mine, "green").stamp, iter([True] * last)
        with monkeypatch.context() as patch, suppress(ZeroDivisionError):
            patch.setattr(store, "create", failing(store.create, steps))
            patch.setattr(store, "delete", failing(store.delete, steps))
            save(mine, "blue", stamp)
            break
        seen.add(tuple(labels(store)))
        assert save(mine, "blue", stamp).review.label == "blue"
        assert len(records.picture_files(store, "tiny")) == 1
    assert seen == {("green",), ("blue",)}


def test_a_change_replaces_the_reviewers_earlier_reviews_and_nobody_elses(store, mine):
    for name, reviewer in (("a", "A"), ("b", " a"), ("c", "B")):
        review(store, name, ONE, reviewer=reviewer)
    assert mine.reviewed([ONE.checksum]) == ({ONE.checksum}, {ONE.checksum})
    save(mine, "blue")
    assert [(each.id, each.label) for each in records.read_reviews(store, "tiny")] == [("b", "blue"), ("c", "green")]
    assert records.delete_review(store, "tiny", "b") and not records.delete_review(store, "tiny", "b")
    assert review(store, "b", ONE).revision == 3


def test_unsaved_work_is_the_reviewers_own_and_ends_with_a_save(store, mine):
    mine.keep(ONE, Answers(label="blue"), mine.read(ONE.checksum).stamp, None, "a.png")
    kept = mine.picture(ONE.checksum)
    assert (mine.read_all()[0].unsaved.answers.label, kept.data, kept.original) == ("blue", ONE.data, ONE.original)
    with pytest.raises(NotFoundError):
        Readings(store, "tiny", "B").picture(ONE.checksum)
    assert save(mine, "green").unsaved is None
    assert not store.children(f"unsaved/tiny/{mine.key}")


def test_reviewers_who_share_a_list_never_get_the_same_image(store, monkeypatch):
    worklist(store)
    team = [Readings(store, "tiny", name) for name in "ABC"]
    with ThreadPoolExecutor(3) as pool:
        taken = list(pool.map(lambda readings: Bookmark(readings, "list").go_on(-1).position, team))
    assert all(position is None or taken.count(position) == 1 for position in taken)
    for position, readings in enumerate(team):
        Bookmark(readings, "list").go_to(position)
    save(team[1], "green", image=PICTURES[3])
    assert Bookmark(team[0], "list").go_on(0).position == 4
    monkeypatch.setattr(places, "HOLD", timedelta(0))
    assert Bookmark(team[0], "list").go_on(0).position == 1
    save(team[0], "green", image=PICTURES[1])
    assert Bookmark(team[1], "list").resume().position == 2


def test_where_everyone_reads_all_each_has_a_count_and_a_place(store, mine):
    made, other = worklist(store, everyone_reads_all=True), Readings(store, "tiny", "B")
    save(mine, "green")
    assert [Bookmark(readings, "list").resume().position for readings in (mine, other)] == [1, 0]
    assert [summaries(store, "tiny", reviewer)[0].done for reviewer in ("A", "B", None)] == [1, 0, 1]
    made.complete(made.read().items, everyone_reads_all=True, blind=False)
    with pytest.raises(WorklistError, match="already"):
        made.complete(made.read().items[:2], everyone_reads_all=True, blind=False)
    assert [made.delete(), made.delete(), summaries(store, "tiny")] == [True, False, []]
    assert labels(store) == ["green"]
