"""What a running service must not give out or take in: training files' names, erased subjects, and blind answers."""

import csv
import json

import httpx
import pyarrow.parquet as pq
import pytest
from support.command import dcbm_command
from support.reviewing import files_in, resaved, review
from support.service import application, copy_of, force_release, serving
from support.tiny import picture
from support.waiting import eventually

import dcbm
from dcbm.client import ServiceError
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.reviews import records
from dcbm.store.workspace import open_workspace

NEW = picture("green", seed=9000)


class Running:
    """A service on a socket, with `tiny` and `traits`, which has gaps."""

    def __init__(self, path, backend, url, http):
        self.path, self.backend, self.url, self.http = path, backend, url, http
        self.store = open_workspace(path)
        self.dataset = load_dataset(self.store, "traits")

    def erase(self, row, *options):
        subject = ["--subject", self.dataset.subjects[row], "--workspace", self.path]
        assert dcbm_command("erase", "traits", *subject, *options).code == 0

    def gap_images(self):
        with dcbm.Client(self.url) as client:
            return [one.image for gap in client.describe("traits").gaps for side in gap.sides for one in side.images]

    def reading(self, image, reviewer="A"):
        return self.http.post("readings", params={"reviewer": reviewer}, files={"image": image}).json()

    def answer(self, image, route="review", *, reviewer="A", blind=False, **answers):
        reading = self.reading(image, reviewer)
        form = {"answers": json.dumps({"label": "green"} | answers), "stamp": reading["stamp"]}
        sent = {"data": form | ({"blind": "true"} if blind else {}), "files": {"image": image}}
        return self.http.put(f"readings/{reading['image']}/{route}", params={"reviewer": reviewer}, **sent)

    def delete(self, image):
        reading = self.reading(image)
        query = {"reviewer": "A", "stamp": reading["stamp"]}
        self.http.delete(f"readings/{reading['image']}/review", params=query).raise_for_status()

    def put(self, image, name="mine", **fields):
        fields = {"label": "green", "reviewer": "A"} | fields
        return self.http.put(f"reviews/{name}", data=fields, files={"image": image})

    def study(self, image, everyone_reads_all=True):
        item = self.http.post("worklists/study/images", files={"image": image}).json()
        body = {"items": [item], "blind": True, "everyone_reads_all": everyone_reads_all}
        self.http.put("worklists/study", json=body).raise_for_status()


@pytest.fixture
def service(released, tmp_path):
    path = copy_of(released, tmp_path)
    force_release(path, "traits", 1)
    app = application(path, access_log=False)
    with serving(app) as url, httpx.Client(base_url=f"{url}/v1/models/traits", timeout=60, trust_env=False) as http:
        yield Running(path, app.state.backend, url, http)


def test_no_route_names_a_training_file(service):
    stored = dcbm.concept_gaps("traits", workspace=service.path)[0].sides[0].images[0]
    assert stored.path in service.dataset.paths and stored.image in service.gap_images()
    values = {"name": "traits", "image": stored.image, "number": 0, "review_id": "none"}
    values["worklist"] = dcbm.add_concept("traits", "bar", workspace=service.path).name
    routes = service.http.get(f"{service.url}/openapi.json").json()["paths"]
    for route in (route for route, methods in routes.items() if "get" in methods):
        answer = service.http.get(service.url + route.format(**values), params={"reviewer": "A"})
        assert answer.status_code in (200, 404), route
        assert not [path for path in service.dataset.paths if path.encode() in answer.content], route


def test_nothing_of_an_erased_subject_is_taken_until_they_are_readmitted(service):
    image, case = read_image(service.store, service.dataset.images[0]), service.dataset.subjects[0].upper()
    service.erase(0)
    before = files_in(service.path)
    refusals = [service.put(NEW, case_id=case)]
    refusals += [service.answer(NEW, route, case_id=case) for route in ("review", "unsaved")]
    for copy in (image, resaved(image, "BMP")):
        refusals += [service.put(copy), service.answer(copy), service.answer(copy, "unsaved")]
        refusals.append(service.http.post("worklists/monday/images", files={"image": copy}))
    refusals.append(service.http.post("worklists/monday/images", files={"image": (f"{case}_left.png", NEW)}))
    reading = service.reading(NEW)
    form = {"stamp": reading["stamp"], "filename": f"{case}_left.png"}
    for route, answers in (("unsaved", "{}"), ("review", '{"label": "green"}')):
        sent = {"data": form | {"answers": answers}, "files": {"image": NEW}}
        refusals.append(service.http.put(f"readings/{reading['image']}/{route}?reviewer=A", **sent))
    refusals.append(service.put(NEW, filename=form["filename"]))
    for refusal in refusals:
        assert (refusal.status_code, "was erased" in refusal.text) == (422, True), refusal.request
    with dcbm.Client(service.url, "traits") as client, pytest.raises(ServiceError, match="was erased"):
        client.save_review(image, "green", reviewer="A", replace=True)
    assert files_in(service.path) == before

    service.answer(NEW, "unsaved").raise_for_status()  # before the case id is typed
    assert service.answer(NEW, case_id=case).status_code == 422
    assert files_in(service.path) == before
    assert service.put(NEW, "other", case_id=service.dataset.subjects[2]).status_code == 201
    service.erase(0, "--readmit")
    assert service.put(image, case_id=case).status_code == 201


def test_a_review_keeps_its_file_name_and_its_list_until_an_erasure_finds_it_by_that_name(service, tmp_path):
    name = f"={service.dataset.subjects[0]}_left.png"
    item = service.http.post("worklists/monday/images", files={"image": (name, NEW)}).json()
    service.http.put("worklists/monday", json={"items": [item]}).raise_for_status()
    form = {"answers": (None, '{"label": "blue"}'), "stamp": (None, service.reading(NEW)["stamp"])}
    service.http.put(f"readings/{item['image']}/review?reviewer=A&worklist=monday", files=form).raise_for_status()
    service.http.delete("worklists/monday").raise_for_status()
    changed = service.answer(NEW).json()["review"]
    assert (changed["label"], changed["filename"], changed["worklist"]) == ("green", name, "monday")
    assert service.put(("private.png", picture(seed=5001))).json()["filename"] == ""  # a program must ask for it
    dcbm.export_reviews("traits", tmp_path / "out.csv", workspace=service.path)
    rows = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert [(row["filename"], row["worklist"]) for row in rows] == [(f"'{name}", "monday"), ("", "")]
    service.erase(0)
    assert [each.id for each in dcbm.list_reviews("traits", workspace=service.path)] == ["mine"]
    assert not [path for path, data in files_in(service.path).items() if name.encode() in data]


def test_a_review_that_is_overtaken_by_an_erasure_is_taken_back(service, monkeypatch):
    def late(*arguments):
        service.erase(0)
        return put_blob(*arguments)

    put_blob = records.put_blob
    monkeypatch.setattr(records, "put_blob", late)
    with pytest.raises(DCBMError, match="was erased"):
        review(service.store, "late", NEW, model="traits", case_id=service.dataset.subjects[0])
    assert not files_in(service.path / "reviews")


def test_a_running_service_forgets_an_erased_subject(service):
    rows = [service.dataset.images.index(image) for image in service.gap_images()]
    row = next(row for row in rows if service.dataset.splits[row] == "train")
    before = service.backend.catalog.served["traits"].bundle
    service.erase(row)
    eventually(lambda: service.dataset.images[row] not in service.gap_images(), 30)
    held = service.backend.catalog.served["traits"].bundle
    assert f'"{service.dataset.paths[row]}"' not in held.manifest.model_dump_json()
    assert len(held.model.familiarity.remembered) < len(before.model.familiarity.remembered)
    service.backend.catalog.load()
    assert service.backend.catalog.served["traits"].bundle is held


@pytest.mark.parametrize("first", ["blind", "by a program"])
def test_an_answer_after_a_deleted_review_is_not_blind(service, first):
    service.study(NEW)
    assert service.reading(NEW)["blind"]
    (service.answer(NEW, blind=True) if first == "blind" else service.put(NEW)).raise_for_status()
    service.delete(NEW)
    assert service.answer(NEW, blind=True, label="blue").json()["review"]["blind"] is None


@pytest.mark.parametrize("everyone_reads_all", [True, False])
def test_answers_are_withheld_from_whoever_may_still_read_blind(service, everyone_reads_all):
    def shown(reviewer):
        report = service.http.get("disagreements", params={"reviewer": reviewer}).json()
        return len(report["disagreements"]), report["withheld"]

    service.study(NEW, everyone_reads_all)
    for reviewer, label in (("A", "green"), ("B", "blue")):
        service.answer(NEW, reviewer=reviewer, label=label, blind=True).raise_for_status()
    assert (shown("A"), shown("C")) == ((1, 0), (0, 1))
    service.http.delete("worklists/study").raise_for_status()
    assert shown("C") == (1, 0)


@pytest.mark.parametrize("table", ["out.csv", "out.parquet"])
def test_an_export_has_the_blind_answers_and_marks_the_later_ones(service, tmp_path, table):
    service.study(NEW)
    service.answer(NEW, blind=True, concepts={"dot": True, "colour": "green"}, unsure=["dot"])
    service.answer(NEW, label="blue", concepts={"dot": False})
    service.answer(NEW, reviewer="B", blind=True)
    service.put(NEW, reviewer="C")
    file, where = tmp_path / table, ["--workspace", service.path]
    assert dcbm_command("feedback", "export", "traits", file, *where).code == 0
    rows = csv.DictReader(file.read_text().splitlines()) if table == "out.csv" else pq.read_table(file).to_pylist()
    columns = ["blind", "label", "concept:dot"]
    columns += ["blind_label", "blind_concept:dot", "blind_concept:colour", "blind_unsure"]
    assert [[row[column] or "" for column in columns] for row in rows] == [
        ["no", "blue", "no", "green", "yes", "green", "dot"],
        ["yes", "green", "", "green", "", "", ""],
        ["no", "green", "", "", "", "", ""],
    ]
    assert "changed" in dcbm_command("feedback", "list", "traits", *where).out
