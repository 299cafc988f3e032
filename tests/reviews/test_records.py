from concurrent.futures import ThreadPoolExecutor

import pytest
from support.reviewing import SECRET, files_in, review, with_exif
from support.tiny import CONCEPTS, picture

from dcbm.data.decoding import decode_image
from dcbm.errors import DCBMError
from dcbm.reviews import records as reviews
from dcbm.reviews.conflicts import ReviewReader, by_image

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
    same, _ = by_image([*saved, review(store, "c", picture())])
    assert ReviewReader(CONCEPTS).conflicts(same)[0] == ([f"Review b, by B, differs on {topics}."] if topics else [])
