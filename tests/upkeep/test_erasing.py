import io
import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from support.command import dcbm_command
from support.tiny import picture, store_dataset

import dcbm
from dcbm.backbones.features import features_of
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.data.images import read_image
from dcbm.errors import NotFoundError
from dcbm.importance.records import ImportanceRecord, save_findings
from dcbm.reviews import records
from dcbm.reviews.pictures import Picture
from dcbm.reviews.places import Bookmark
from dcbm.reviews.readings import Readings
from dcbm.reviews.unsaved import Answers
from dcbm.reviews.vocabulary import vocabulary
from dcbm.reviews.worklists import Worklist
from dcbm.store.blobs import sha256
from dcbm.store.claims import adding
from dcbm.store.folder import FolderStore

STRANGER = picture("green", seed=7000)


def review(store, name, image, case=None):
    said = {"label": "green", "concepts": {}, "reviewer": "A", "case_id": case}
    return records.save_review(store, *records.draft_review(vocabulary(store, "tiny"), name, image, **said))[0]


def as_bitmap(data):
    file = io.BytesIO()
    Image.open(io.BytesIO(data)).save(file, "BMP")
    return file.getvalue()


class Patient:
    """A training subject whom a gap shows, and whose pictures have since spread through the workspace."""

    def __init__(self, store):
        dataset, models = load_dataset(store, "tiny"), [dcbm.load(f"tiny@{n}", workspace=store.uri) for n in (1, 2)]
        shown = [one.image for side in models[0].bundle.manifest.gaps[0].sides for one in side.images]
        rows = [dataset.images.index(image) for image in shown]
        row = next(row for row in rows if dataset.splits[row] == "train" and row >= 200)
        self.id, self.checksums = dataset.subjects[row], dataset.images[row // 2 * 2 :][:2]
        self.files = [read_image(store, image) for image in self.checksums]
        self.needles = [self.id.encode(), dataset.paths[row].encode(), *map(bytes.fromhex, self.checksums)]
        for model in models:
            features = features_of(store, model.bundle.manifest.backbone, self.checksums)
            familiarity = model.bundle.model.familiarity
            distances = torch.cdist(familiarity.standardise(torch.from_numpy(features)), familiarity.remembered)
            nearest = familiarity.remembered[distances.argmin(1)]
            self.needles += [vector.tobytes() for vector in (*features, *nearest.numpy())]

        later, waiting, opened = (picture("green", seed=seed) for seed in (7001, 7002, 7003))
        review(store, "by-case", later, self.id.upper())
        review(store, "a-copy", as_bitmap(self.files[0]))
        review(store, "another", STRANGER, "someone else")
        dcbm.merge_reviews("tiny", workspace=store.uri)
        worklist, pictures = Worklist(store, "tiny", "monday"), {}
        named = {"first.png": STRANGER, "scan.png": self.files[1], f"{self.id}_left.png": waiting}
        for name, data in named.items():
            pictures[name] = worklist.add_picture(Picture.of(data, dataset.rendering), name)
        worklist.complete(list(pictures.values()), everyone_reads_all=False, blind=False)
        readings, unsaved = Readings(store, "tiny", "A"), Picture.of(opened, dataset.rendering)
        readings.keep(unsaved, Answers(case_id=self.id), readings.read(unsaved.checksum).stamp, None, "photo.png")
        about = dict.fromkeys(["phrase_model", "given", "sampler", "neighbours"]) | {"image": dataset.paths[row]}
        test = ImportanceRecord(dataset="tiny@1", test="", head="", bank="", level=0, shuffles=0, seed=0, **about)
        save_findings(store, "tiny", 1, test, [])
        for data in (*self.files, later, waiting, opened):
            bare = Picture.of(data, dataset.rendering).data
            self.needles += [data, bare, sha256(data).encode(), sha256(bare).encode()]

    def found_in(self, store):
        """The top folders of the files whose names or contents hold something of theirs."""
        places = set()
        for file in store.files():
            data = store.read(file.key)
            if file.name.endswith(".parquet"):
                data = repr(pq.read_table(pa.BufferReader(data)).to_pydict()).encode()
            text = file.key.encode() + data
            if self.id.upper().encode() in text or any(needle in text for needle in self.needles):
                places.add(file.key.partition("/")[0])
        return places


def remembered(store):
    return len(dcbm.load("tiny@1", workspace=store.uri).bundle.model.familiarity.remembered)


def answers(store):
    models = [dcbm.load(f"tiny@{version}", workspace=store.uri) for version in (1, 2)]
    return [model.intervene(STRANGER, {"dot": True}).model_dump(exclude={"state"}) for model in models]


def contents(store):
    return {file.key: store.read(file.key) for file in store.files() if not file.key.startswith(".")}


def test_nothing_of_the_subject_is_left_and_the_rest_is_whole(anywhere):
    store = anywhere
    patient, before, rows_before = Patient(store), answers(store), remembered(store)
    everywhere = {"images", "datasets", "features", "models", "reviews", "worklists", "unsaved", "importance"}
    assert patient.found_in(store) == everywhere
    command, stored = ["erase", "tiny", "--subject", patient.id, "--workspace", store.uri], contents(store)
    foreseen = dcbm_command(*command, "--dry-run", "--json").json
    assert contents(store) == stored
    assert dcbm_command(*command, "--json").json == foreseen | {"dry_run": False}
    assert foreseen["removed"] == sorted(stored.keys() - contents(store).keys())
    assert (foreseen["rows"], foreseen["models"]) == ({"tiny@1": 2, "tiny@2": 3}, ["tiny@1", "tiny@2"])
    assert (len(foreseen["reviews"]), len(foreseen["worklist_entries"]), foreseen["unsaved_answers"]) == (2, 2, 1)

    assert patient.found_in(store) == set()
    assert answers(store) == before
    assert remembered(store) == rows_before - 2
    for version in (1, 2):
        dataset = load_dataset(store, f"tiny@{version}")
        assert len([read_image(store, image) for image in dataset.images]) == 237 + version
    assert any("since been erased" in caution for caution in dcbm.evaluate("tiny", workspace=store.uri).cautions)
    assert [one.id for one in dcbm.list_reviews("tiny", workspace=store.uri)] == ["another"]
    assert [item.filename for item in Bookmark(Readings(store, "tiny", "A"), "monday").items()] == ["first.png"]
    assert "Nothing is left" in dcbm_command(*command).out


def test_out_of_fold_answers_stay_with_their_rows(store):
    from dcbm.models.samples import out_of_fold

    def by_image():
        dataset = load_dataset(store, "tiny@1")
        stored, places = out_of_fold(store, dcbm.load("tiny", workspace=store.uri).bundle.manifest, dataset)
        return {
            image: stored.probabilities[place].tolist()
            for image, place in zip(dataset.images, places, strict=True)
            if place >= 0
        }

    before = by_image()
    dcbm.erase("tiny", subject="subject 0", workspace=store.uri)
    assert by_image() == dict(list(before.items())[2:])


def test_an_erasure_that_is_cut_short_at_any_step_is_finished_by_the_next(store, tmp_path, monkeypatch):
    patient, before = Patient(store), answers(store)
    for steps in range(0, 200, 3):
        copy, left = FolderStore(shutil.copytree(store.root, tmp_path / str(steps))), [steps]

        def counted(change, left=left):
            def step(self, key, *data):
                left[0] -= not key.startswith(".")
                if left[0] < 0 and not key.startswith("."):
                    raise KeyboardInterrupt
                return change(self, key, *data)

            return step

        with monkeypatch.context() as patched:
            for name in ("_create", "_replace", "_delete"):
                patched.setattr(FolderStore, name, counted(getattr(FolderStore, name)))
            try:
                dcbm.erase("tiny", subject=patient.id, workspace=copy.uri)
                break
            except KeyboardInterrupt:
                pass
        assert dcbm.erase("tiny", subject=patient.id, workspace=copy.uri).models == ["tiny@1", "tiny@2"]
        assert patient.found_in(copy) == set(), steps
        assert remembered(copy) == remembered(store) - 2
    assert 20 < steps < 190
    assert answers(copy) == before


def test_an_import_or_a_merge_does_not_bring_them_back(store, tmp_path):
    own = read_image(store, load_dataset(store, "tiny").images[0])
    dcbm.erase("tiny", subject="subject 0", workspace=store.uri)
    files = [own, *(picture(colour, seed=8000 + n) for n in range(6) for colour in ("red", "blue"))]
    for number, data in enumerate(files):
        (tmp_path / f"{number}.png").write_bytes(data)
    subjects = ["renamed", "Subject 0", *(f"P{number}" for number in range(11))]
    table = {"image": [f"{n}.png" for n in range(13)], "label": list("ab") * 6 + ["a"], "patient": subjects}
    options = {"name": "tiny", "images": tmp_path, "workspace": store.uri}
    with pytest.raises(dcbm.DCBMError, match=r"(?s)2 rows cannot.*row 0: Its subject was erased"):
        dcbm.import_dataset(pa.table(table), **options)

    with patch("dcbm.reviews.erased.check_not_erased"):  # as a service of an earlier release would save it
        review(store, "again", STRANGER, "subject 0")
    merged = dcbm.merge_reviews("tiny", workspace=store.uri)
    assert (merged.dataset, merged.created) == ("tiny@1", False)
    assert "was erased" in str(merged)
    assert dcbm.import_dataset(pa.table(table), skip_bad_rows=True, **options).rows == 11
    assert dcbm_command("erase", "tiny", "--subject", "subject 0", "--readmit", "--workspace", store.uri).code == 0
    assert dcbm.import_dataset(pa.table(table), **options).rows == 13


def test_their_images_go_from_every_dataset_and_a_namesake_stays(store):
    tiny = load_dataset(store, "tiny")
    save_dataset(store, replace(tiny, name="twin", subjects=None))
    store_dataset(store, "other", rows=16, seed=50)
    report = dcbm.erase("tiny", subject="subject 3", workspace=store.uri)
    assert (report.rows, report.models) == ({"tiny@1": 2, "twin@1": 2}, [])  # they were test rows
    assert report.notes == ["The same id is in the dataset other, on other images. Those stay."]
    assert dcbm.erase("twin", subject="0.png", workspace=store.uri).rows == {"tiny@1": 1, "twin@1": 1}


def test_an_archive_forgets_them_too_and_an_old_one_is_refused(store, tmp_path):
    archive = dcbm.export_model("tiny", tmp_path / "model.zip", workspace=store.uri)
    dcbm.import_model(archive, name="copy", workspace=store.uri)
    assert "copy@1" in dcbm.erase("tiny", subject="subject 0", workspace=store.uri).models
    remembered = [
        dcbm.load(model, workspace=store.uri).bundle.model.familiarity.remembered for model in ("tiny", "copy@1")
    ]
    assert np.array_equal(*remembered)
    with pytest.raises(dcbm.DCBMError, match="has been erased here"):
        dcbm.import_model(archive, name="again", workspace=store.uri)


def test_a_slip_or_running_work_stops_it_before_any_change(store):
    stored = contents(store)
    with pytest.raises(NotFoundError, match="Did you mean 'subject 12'"):
        dcbm.erase("tiny", subject="subjct 12", workspace=store.uri)
    with pytest.raises(dcbm.DCBMError, match="Write tiny, not tiny@1"):
        dcbm.erase("tiny@1", subject="subject 12", workspace=store.uri)
    with adding(store, "models", "tiny", "a sweep on tiny"), pytest.raises(dcbm.DCBMError, match="a sweep on tiny is"):
        dcbm.erase("tiny", subject="subject 12", workspace=store.uri)
    assert contents(store) == stored
