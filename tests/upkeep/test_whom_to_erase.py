import io
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from support.command import dcbm_command
from support.reviewing import review
from support.tiny import picture

import dcbm
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.data.images import read_image
from dcbm.reviews.pictures import Picture
from dcbm.reviews.readings import Readings
from dcbm.reviews.unsaved import Answers
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace


@pytest.fixture
def numbered(store):
    """tiny@2, whose subjects are 1000, 1001 and so on, with two rows each."""
    tiny = load_dataset(store, "tiny")
    return save_dataset(store, replace(tiny, subjects=[str(1000 + row // 2) for row in range(len(tiny.images))]))


def resaved(data, kind="PNG", spot=False):
    image, file = Image.open(io.BytesIO(data)), io.BytesIO()
    if spot:
        image.putpixel((5, 20), tuple(value ^ 8 for value in image.getpixel((5, 20))))
    image.save(file, kind)
    return file.getvalue()


def test_another_id_outweighs_a_files_name_and_a_likeness(store, numbered):
    own = read_image(store, numbered.images[6])
    files = {
        "IMG_1003.png": picture("green", seed=7001),
        "1003_left.png": picture("green", seed=7002),
        "1003.png": read_image(store, numbered.images[0]),  # the dataset gives it to 1000
    }
    review(store, "named-alike", files["IMG_1003.png"], case_id="7777")
    review(store, "looks-alike", resaved(own, spot=True), case_id="9999")
    review(store, "same-pixels", resaved(own, "BMP"), case_id="a visit")
    review(store, "padded", picture("green", seed=7003), case_id="01003")
    worklist = Worklist(store, "tiny", "monday")
    items = [worklist.add_picture(Picture.of(data, numbered.rendering), name) for name, data in files.items()]
    worklist.complete(items, everyone_reads_all=False, blind=False)
    readings, opened = Readings(store, "tiny", "B"), Picture.of(picture("blue", seed=7004), numbered.rendering)
    readings.keep(opened, Answers(case_id="7777"), readings.read(opened.checksum).stamp, None, "IMG_1003.png")

    report = dcbm.erase("tiny", subject="1003", workspace=store.uri)
    assert (report.rows, report.unsaved_answers) == ({"tiny@1": 2, "tiny@2": 2}, 0)
    assert {one.id for one in dcbm.list_reviews("tiny", workspace=store.uri)} == {"named-alike", "looks-alike"}
    assert [item.filename for item in worklist.read().items] == ["IMG_1003.png", "1003.png"]
    assert "tiny/looks-alike" in report.notes[-1]


def test_two_ids_that_differ_in_leading_zeros_are_erased_one_at_a_time(store, numbered):
    save_dataset(store, replace(numbered, subjects=["15", "15", "015", "015", *numbered.subjects[4:]]))
    for _ in range(2):
        assert "also has '015'" in dcbm.erase("tiny", subject="15", workspace=store.uri).notes[-1]
        assert load_dataset(store, "tiny").subjects[:3] == ["015", "015", "1002"]


def test_a_position_means_the_row_of_the_newest_version(tmp_path):
    features, labels = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32), np.array(["a", "b"] * 20)
    where = {"workspace": tmp_path / "workspace"}
    for order in (np.arange(40), np.arange(40)[::-1]):
        dcbm.import_dataset(pa.table({"label": labels[order]}), features=features[order], name="calls", **where)
    assert dcbm.erase("calls", subject="row 3", **where).rows == {"calls@1": 1, "calls@2": 1}
    assert dcbm.erase("calls", subject="row 3", **where).rows == {}
    assert "row 36" not in load_dataset(open_workspace(**where), "calls@1").paths


def test_the_queue_leaves_an_erased_subject_out(store, numbered, tmp_path):
    first, second = (read_image(store, image) for image in numbered.images[6:8])
    theirs = {"a.png": first, "b.bmp": resaved(second, "BMP"), "1003_later.png": picture(seed=7001)}
    (folder := tmp_path / "scans").mkdir()
    for name, data in (theirs | {"10031.png": picture(seed=7002)}).items():
        (folder / name).write_bytes(data)
    dcbm.erase("tiny", subject="1003", workspace=store.uri)
    queue = dcbm.review_queue("tiny", folder, worklist="monday", copy_to=tmp_path / "top", workspace=store.uri)
    assert (queue.erased, queue.known, [each.image for each in queue.images]) == (3, 0, [str(folder / "10031.png")])
    assert len(Worklist(store, "tiny", "monday").stored_images()) == len(list((tmp_path / "top").iterdir())) == 1
    outcome = dcbm_command("queue", "tiny", folder / "a.png", "--workspace", store.uri)
    assert (outcome.code, "erased subject's" in outcome.out) == (0, True)
