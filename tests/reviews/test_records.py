import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reviewing import SECRET, files_in, resaved, review, with_exif
from support.tiny import CONCEPTS, picture

from dcbm.data.decoding import decode_image
from dcbm.errors import DCBMError
from dcbm.messages import Review
from dcbm.reviews import records as reviews
from dcbm.reviews.conflicts import ReviewReader, by_image
from dcbm.reviews.ids import find_id, short_ids
from dcbm.store.records import digest

IMAGE = picture("green", bar=True)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_the_stored_image_has_the_pixels_that_the_model_saw_and_no_metadata(store, kind):
    sent = with_exif(IMAGE, kind, orientation=6, comment=SECRET, xmp=SECRET.encode()) + SECRET.encode()
    stored = reviews.read_picture(store, review(store, "a", sent))
    assert decode_image(stored).tobytes() == decode_image(sent).tobytes()
    assert decode_image(stored).getpixel((22, 16))[0] > 200  # the bar was turned upright
    assert not any(SECRET.encode() in data or b"eXIf" in data for data in files_in(store.root).values())


@pytest.mark.parametrize("review_id", ["", "..", "../a", "a/b", "a\\b", "a.json", ".a", "a\n", "é", "a" * 65])
def test_an_id_cannot_name_a_path(store, review_id):
    for act in (lambda: review(store, review_id, IMAGE), lambda: reviews.delete_review(store, "tiny", review_id)):
        with pytest.raises(DCBMError, match="cannot be a review's id"):
            act()
    assert not store.root.exists()


def test_the_same_review_in_other_words_is_stored_once(store):
    first = review(store, "a", IMAGE, concepts={"colour": "GREEN", "bar": "yes"}, reviewer=" A ", case_id=" ")
    assert review(store, "a", IMAGE, concepts={"bar": True, "colour=red": False, "colour=blue": False}) == first
    assert (first.concepts, first.reviewer, first.case_id) == ({"colour": "green", "bar": True}, "A", None)
    assert len(files_in(store.root)) == 2


def test_of_rivals_for_one_id_one_wins_and_only_its_image_stays(store):
    def save(seed):
        try:
            return review(store, "a", picture(seed=seed))
        except reviews.IdTakenError:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(save, range(8)))
    assert reviews.read_reviews(store, "tiny") == [winner]
    assert reviews.read_picture(store, winner)
    assert len(files_in(store.root)) == 2


@pytest.mark.parametrize("finish", ["retry", "delete"])
def test_a_save_that_is_cut_short_is_no_review_and_can_be_finished_or_removed(store, monkeypatch, finish):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(reviews, "write_record", lambda *_: 1 / 0)
        review(store, "a", IMAGE)
    assert (reviews.review_ids(store, "tiny"), reviews.unfinished_ids(store, "tiny")) == ([], ["a"])
    assert review(store, "a", IMAGE) if finish == "retry" else reviews.delete_review(store, "tiny", "a")
    assert reviews.unfinished_ids(store, "tiny") == []
    assert len(files_in(store.root)) == (2 if finish == "retry" else 0)


def test_deleting_takes_the_image_but_not_from_another_review(store):
    _, other = review(store, "a", IMAGE), review(store, "ab", IMAGE)
    assert [reviews.delete_review(store, "tiny", "a") for _ in range(2)] == [True, False]
    assert reviews.read_picture(store, other)
    reviews.delete_review(store, "tiny", "ab")
    assert not files_in(store.root)


@pytest.mark.parametrize(
    ("one", "other", "topics"),
    [
        (("green", {"bar": True}), ("green", {"dot": True}), None),
        (("green", {"colour": "green"}), ("green", {"colour=red": False}), None),
        (("green", {"colour": "green"}), ("green", {"colour=green": False}), "'colour'"),
        (("green", {"bar": True}), ("blue", {"bar": False}), "the label, 'bar'"),
    ],
)
def test_reviews_of_one_picture_conflict_only_where_both_speak(store, one, other, topics):
    saved = review(store, "a", IMAGE, *one), review(store, "b", with_exif(IMAGE), *other, reviewer="B")
    same, _ = by_image(store, [*saved, review(store, "c", picture())])
    assert ReviewReader(CONCEPTS).conflicts(same)[0] == ([f"Review b, by B, differs on {topics}."] if topics else [])


def test_copies_in_other_formats_are_one_image_also_in_the_first_format_of_a_review(store):
    large = resaved(picture("blue", bar=True, dot=True), side=128)
    for name, image in {"a": large, "b": resaved(large, "JPEG", quality=90), "c": resaved(large, side=100)}.items():
        review(store, name, image, reviewer=name)
    review(store, "d", resaved(picture("blue", bar=True), side=128))
    file = store.root / "reviews/tiny/b.json"
    body = json.loads(file.read_text())["body"]
    body = {
        key: value for key, value in body.items() if key not in ("sketch", "revision", "unsure", "blind", "settles")
    }
    file.write_text(json.dumps({"format": "dcbm.review", "format_version": 1, "sha256": digest(body), "body": body}))
    images = by_image(store, reviews.read_reviews(store, "tiny"))
    assert [[each.id for each in same] for same in images] == [["a", "b", "c"], ["d"]]


@given(st.lists(st.tuples(st.sampled_from("gb"), *[st.sampled_from([True, False, None])] * 2), min_size=1, max_size=9))
def test_conflicts_are_those_that_comparing_every_pair_finds(rows):
    fields = {"model": "m", "version": 1, "reviewer": "A", "case_id": None, "time": "", "image": "", "original": ""}
    said = [{name: value for name, value in (("bar", bar), ("dot", dot)) if value is not None} for _, bar, dot in rows]
    same = [Review(id=str(at), label=row[0], concepts=said[at], **fields) for at, row in enumerate(rows)]
    for row, sentences in zip(rows, ReviewReader(CONCEPTS).conflicts(same), strict=True):
        pairs = [list(zip(row, other, strict=True)) for other in rows]
        rivals = [at for at, pair in enumerate(pairs) if any(a != b and None not in (a, b) for a, b in pair)]
        assert [sentence.split(",")[0] for sentence in sentences[:5]] == [f"Review {at}" for at in rivals[:5]]
        assert [int(sentence.split()[4]) for sentence in sentences[5:]] == [len(rivals) - 5] * (len(rivals) > 5)


def test_a_short_id_names_one_review_and_an_id_that_is_gone_names_none():
    ids = ["case-12", "0123456789abcdef0123", "0123456789abXXXXXXXX", "fedcba9876543210", "fedcba9876543210-and-more"]
    short = short_ids(ids)
    assert [find_id("m", short[each], ids, "deleted") for each in ids] == ids
    assert short[ids[1]] == "0123456789abc"
    for typed, says in (("case-1", "no review"), ("fed", "no review"), ("01234567", "Give more")):
        with pytest.raises(DCBMError, match=says):
            find_id("m", typed, ids, "deleted")
