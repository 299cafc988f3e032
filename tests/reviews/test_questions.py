"""Adding a concept and auditing a dataset: from the command to the next version."""

import csv
import shutil
from dataclasses import replace

import httpx
import numpy as np
import pytest
from support.command import dcbm_command
from support.experts import answer, word
from support.reviewing import review
from support.service import local_service
from support.tiny import CLASSES, CONCEPTS, TinyWorkspace, picture

import dcbm
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.data.images import read_image
from dcbm.data.joining import with_site
from dcbm.data.readings import Readings
from dcbm.data.scans import AS_STORED
from dcbm.errors import DCBMError
from dcbm.evaluation.cautions import about_answers
from dcbm.reviews.merge import store_merge
from dcbm.reviews.pictures import Picture
from dcbm.reviews.questions import QuestionList
from dcbm.reviews.vocabulary import vocabulary
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace

BAR, DOT = 3, 4  # among the tiny dataset's concepts


class Case:
    """`twins` is the tiny dataset without `bar`, with a wrong label in each split, and a wrong dot."""

    def __init__(self, folder):
        self.tiny = TinyWorkspace(folder)
        self.truth = truth = self.tiny.dataset
        greens = truth.labels == CLASSES.index("green")
        self.wrong = [int(np.flatnonzero(greens & (truth.splits == split))[0]) for split in ("train", "val", "test")]
        labels, values = truth.labels.copy(), truth.concept_values.copy()
        labels[self.wrong] = CLASSES.index("blue")
        self.dotted = int(np.flatnonzero((values[:, DOT] == 1) & (truth.splits == "train") & ~greens)[0])
        values[self.dotted, DOT] = 0
        twins = replace(truth, name="twins", labels=labels, concept_values=values)
        self.twins = save_dataset(self.tiny.store, twins.with_concepts([*CONCEPTS[:BAR], CONCEPTS[DOT]]))
        dcbm.promote(self.tiny.train_default("twins", hidden_dim=0), workspace=self.tiny.path)

    def row(self, question):
        return self.truth.images.index(question.image)

    def say(self, question):
        row = self.row(question)
        if question.concept is None:
            return CLASSES[self.truth.labels[row]]
        if question.concept == "colour":
            return CONCEPTS[self.truth.concept_values[row, :BAR].argmax()].value
        return word(self.truth.concept_values[row, {"bar": BAR, "dot": DOT}[question.concept]])


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("questions"))


@pytest.fixture
def store(case, tmp_path, monkeypatch):
    path = shutil.copytree(case.tiny.path, tmp_path / "workspace")
    monkeypatch.setenv("DCBM_WORKSPACE", str(path))
    return open_workspace(path)


def merged(store):
    result = dcbm.merge_reviews("twins")
    return load_dataset(store, result.dataset), sorted(each.outcome for each in result.answers)


def test_a_concept_goes_from_the_command_to_a_model_that_explains_more(case, store):
    assert "worklist bar" in dcbm_command("concept", "add", "twins", "bar", "--gap", 1).out
    asked = [case.row(question) for question in answer(store, "twins", "bar", case.say, 50)]
    assert "test" not in case.truth.splits[asked]
    assert 0.75 < (case.truth.labels[asked] < 2).mean() < 1  # mostly the red ones, which it tells apart
    (listed,) = dcbm_command("concept", "list", "twins", "--json").json
    assert listed["gain"]["before"] == pytest.approx((case.truth.labels >= 2).mean(), abs=0.06)
    assert listed["gain"]["after"] > 0.9
    assert [(own.name, own.done) for own in dcbm.list_worklists("twins")] == [("bar", 50)]

    dcbm.delete_worklist("twins", "bar")  # which loses no answer
    assert "Added to the import's concepts: bar" in dcbm_command("feedback", "merge", "twins").out
    dataset = load_dataset(store, "twins")
    assert (dataset.paths, dataset.concepts[-1].name) == (case.twins.paths, "bar")
    assert dataset.concept_values[:, -1].tolist() == [
        value if row in asked else -1 for row, value in enumerate(case.truth.concept_values[:, BAR])
    ]
    assert not dcbm.merge_reviews("twins").created

    model = dcbm.train("twins", backbone=case.tiny.backbone, epochs=8, hidden_dim=0, implicit_dim=8).model
    before, after = dcbm.evaluate("twins@1"), dcbm.evaluate(model)
    assert after.explained_share > before.explained_share + 0.25
    assert dcbm.concept_gaps(model) == []
    reds = int((case.truth.labels[case.truth.rows_of("test")] < 2).sum())
    assert after.confirmed_share > 0.85
    assert reds / 2 < after.unchecked_explanations <= reds + 3
    for words in ("have a value for bar (50)", "--test-rows --column bar", "hang on a value that their row lacks"):
        assert words in " ".join(after.cautions)
    assert dcbm.evaluate(model, dataset="tiny").confirmed_share > 0.85  # against every true value

    assert dcbm_command("concept", "delete", "twins", "BAR").code == 0
    assert merged(store)[0].concepts == case.twins.concepts


def test_a_coin_shows_no_gain_and_one_value_makes_no_concept(case, store):
    coin = np.random.default_rng(0)
    for name, say in (("coin", lambda _: word(coin.random() < 0.5)), ("never", lambda _: "no")):
        answer(store, "twins", dcbm.add_concept("twins", name).name, say, 40)
    assert [(own.gain.after, own.gain.summary[-19:]) for own in dcbm.list_concepts("twins")] == [
        (None, "show no clear gain.")
    ] * 2
    result = dcbm.merge_reviews("twins")
    assert (result.added_concepts, "'never' is left out" in result.warnings[0]) == (["coin"], True)


def test_a_review_may_speak_of_an_added_scale(case, store):
    dcbm.add_concept("twins", "size", values="small, large, huge", ordered=True)
    assert [own.name for own in vocabulary(store, "twins").concepts[-3:]] == ["size=small", "size=large", "size=huge"]
    first, second = answer(store, "twins", "size", lambda _: "huge", 2)
    answer(store, "twins", "size", lambda _: "small", 1)  # in place of their first answer
    dataset, _ = merged(store)
    assert dataset.concept_values[[case.row(first), case.row(second)], -3:].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert dataset.concepts[-1].ordered


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["add", "twins", "Colour"], "has a column"),
        (["add", "twins", "label"], "has a column"),
        (["add", "twins", " "], "no name"),
        (["add", "twins", "size", "--values", "big,Big"], "different values"),
        (["add", "twins", "size", "--ordered"], "different values"),
        (["add", "twins", "size", "--gap", 9], "no gap 9"),
        (["add", "twins", "size", "--worklist", "a/b"], "cannot be a name"),
        (["delete", "twins", "dot"], "added concept"),
    ],
)
def test_a_concept_that_cannot_be_is_refused_before_anything_is_stored(store, arguments, words):
    outcome = dcbm_command("concept", *arguments)
    assert outcome.code and words in outcome.err
    assert not [*store.files("answers"), *store.files("worklists")]


def test_an_audit_finds_the_mistakes_outside_the_test_rows_and_a_merge_mends_them(case, store, tmp_path):
    train, val, test = case.wrong
    found = dcbm_command("audit", "twins", "--json", "--output", tmp_path / "audit.csv").json
    cells = [(own["image"], own["column"], own["given"], own["suggested"]) for own in found]
    assert set(cells[:3]) > {(f"{row}.png", "label", "blue", "green") for row in (train, val)}
    assert (f"{case.dotted}.png", "dot", "no", "yes") in cells[:5]
    assert not {f"{row}.png" for row in case.truth.rows_of("test")} & {cell[0] for cell in cells}
    assert [row["image"] for row in csv.DictReader((tmp_path / "audit.csv").open())] == [cell[0] for cell in cells]

    answer(store, "twins", "audit", case.say)
    with pytest.raises(DCBMError, match="has questions, and no whole images"):
        QuestionList(store, "twins", "audit").read()
    assert len(dcbm.audit("twins")) == 3  # what was confirmed is not asked again
    dataset, _ = merged(store)
    assert np.flatnonzero(dataset.labels != case.truth.labels).tolist() == [test]
    assert dataset.concept_values[case.dotted, -1] == 1
    assert (
        "1 of these rows were corrected where a model"
        in dcbm.evaluate("twins", dataset="twins", split="val").cautions[0]
    )


def test_test_rows_are_all_asked_about_blind_and_the_evaluation_and_report_say_so(case, store, tmp_path):
    assert "blind worklist test-rows" in dcbm_command("audit", "twins", "--test-rows").out
    asked = answer(store, "twins", "test-rows", case.say)
    assert sorted(map(case.row, asked)) == case.truth.rows_of("test").tolist()
    assert {(question.given, question.suggested) for question in asked} == {(None, None)}
    assert np.flatnonzero(merged(store)[0].labels != case.truth.labels).tolist() == sorted(case.wrong[:2])
    model = dcbm.train("twins", backbone=case.tiny.backbone, epochs=1, hidden_dim=0, cross_fit=0).model
    said = "Experts read 60 of the 60 test rows again, blind"
    assert said in (caution := dcbm.evaluate(model).cautions[0]) and "corrected 1 row (label)" in caution
    for name in ("report.html", "card.md"):
        assert dcbm_command("report", model, "--output", tmp_path / name, *["--card"] * (name == "card.md")).code == 0
        assert said in (tmp_path / name).read_text()

    site = load_dataset(store, "twins")
    save_dataset(store, with_site("adapted", case.truth.take(case.truth.rows_of("train")), site))
    adapted = load_dataset(store, "adapted")
    assert list(about_answers(adapted, adapted.rows_of("test"))) == [caution]
    assert not adapted.merged_reviews()


def test_an_answer_that_was_not_blind_leaves_a_row_that_has_become_a_test_row(case, store):
    dcbm.audit("twins", column="label", top=2)
    answer(store, "twins", "audit", case.say)
    splits = case.twins.splits.copy()
    splits[case.wrong[0]] = "test"
    save_dataset(store, replace(case.twins, splits=splits))
    assert f"{case.wrong[0]}.png" not in [own.image for own in dcbm.audit("twins")]
    dcbm.audit(dcbm.train("twins", backbone=case.tiny.backbone, epochs=1, cross_fit=0).model, test_rows=True)
    QuestionList(store, "twins", "test-rows").answer("a", (case.truth.images[case.wrong[0]], None), "green")
    dataset, outcomes = merged(store)
    assert outcomes == ["held_out", "updated"]
    assert CLASSES[dataset.labels[case.wrong[0]]] == "blue"


def test_experts_who_differ_change_nothing_and_a_later_review_counts_instead(case, store):
    dcbm.audit("twins", column="label", top=2)
    answer(store, "twins", "audit", case.say)
    (disputed,) = answer(store, "twins", "audit", lambda _: "blue", 1, reviewer="B")
    dataset, outcomes = merged(store)
    assert (outcomes, CLASSES[dataset.labels[case.row(disputed)]]) == (["conflict", "conflict", "updated"], "blue")
    dcbm.delete_reviews("twins", [own.id for own in dcbm.list_answers("twins") if own.reviewer == "B"])
    review(store, "later", read_image(store, case.truth.images[case.wrong[0]]), "red plain", model="twins")
    dataset, outcomes = merged(store)
    assert [CLASSES[label] for label in dataset.labels[case.wrong[:2]]] == ["red plain", "green"]
    assert outcomes == ["conflict", "updated"]


def test_a_new_import_keeps_the_merged_answers_and_a_correction_replaces_the_readings(case, store):
    dcbm.audit("twins", column="label", top=2)
    answer(store, "twins", "audit", case.say)
    sources = merged(store)[0].merged_reviews()
    rows = np.array(sorted([case.wrong[0], case.dotted]))
    readings = Readings(rows, ["X", "X"], case.twins.labels[rows], case.twins.concept_values[rows])
    save_dataset(store, replace(case.twins, readings=readings))
    dataset = store_merge(store, "twins", None, only=sources)[1]
    assert (dataset.merged_reviews(), dataset.readings.rows.tolist()) == (sources, [case.dotted])


def test_a_new_import_leaves_out_an_answer_that_was_contradicted_after_its_merge(case, store):
    dcbm.audit("twins", column="label", top=2)
    answer(store, "twins", "audit", case.say)
    sources = merged(store)[0].merged_reviews()
    (disputed,) = answer(store, "twins", "audit", lambda _: "blue", 1, reviewer="B")
    save_dataset(store, case.twins)
    dataset = store_merge(store, "twins", None, only=sources)[1]
    assert (len(dataset.merged_reviews()), CLASSES[dataset.labels[case.row(disputed)]]) == (1, "blue")


def test_an_audit_that_finds_nothing_leaves_no_old_list(store):
    assert "doubts at least 1 value." in dcbm_command("audit", "twins", "--column", "label", "--top", 1).out
    dcbm.audit("twins", column="label")
    answer(store, "twins", "audit", lambda question: question.given)
    assert (dcbm.audit("twins", column="label"), dcbm.list_worklists("twins")) == ([], [])


def test_test_rows_are_read_for_a_concept_that_production_lacks(store):
    dcbm.add_concept("twins", "size", values="small,large")
    dcbm.audit("twins", test_rows=True, column="size")
    assert QuestionList(store, "twins", "test-rows").questions().values == {"size": ["small", "large"]}


def test_an_audit_shows_no_value_in_a_blind_reading_and_nothing_on_a_service_that_is_open_to_all(store):
    dcbm.audit("twins", column="label", top=2)
    image = QuestionList(store, "twins", "audit").questions().questions[0].image
    study = Worklist(store, "twins", "study")
    item = study.add_picture(Picture.of(read_image(store, image), AS_STORED), "a.png")
    study.complete([item], everyone_reads_all=True, blind=True)
    audit = "/v1/models/twins/worklists/audit/questions"
    with local_service(store.uri, access_log=False) as url, httpx.Client(base_url=url, trust_env=False) as http:
        shown = http.get(audit, params={"reviewer": "A"}).json()["questions"]
        assert [(own["given"], own["suggested"]) for own in shown] == [(None, None), ("blue", "green")]
        http.put(f"{audit}/{image}?reviewer=A", json={"value": "green"}).raise_for_status()
        assert http.delete(f"/v1/models/twins/worklists/other/questions/{image}?reviewer=A").status_code == 404
        assert len(dcbm.list_answers("twins")) == 1
    with (
        local_service(store.uri, access_log=False, allow_unauthenticated=True) as url,
        httpx.Client(base_url=url, trust_env=False) as http,
    ):
        for refusal in (
            http.post("/v1/models/twins/concepts", json={"name": "bar"}),
            http.get(audit, params={"reviewer": "A"}),
            http.get(f"{audit}/{image}/picture"),
        ):
            assert (refusal.status_code, "open to all" in refusal.text) == (403, True)


def test_an_erasure_takes_the_subjects_answers_and_questions(case, store):
    dcbm.add_concept("twins", "bar")
    first, *_ = answer(store, "twins", "bar", case.say, 25)
    merged(store)
    assert dcbm.erase("twins", subject=case.truth.subjects[case.row(first)]).reviews
    assert not [file.key for file in store.files() if first.image.encode() in store.read(file.key)]
    assert dcbm.list_concepts("twins")[0].gain.answers in (23, 24)


def test_the_service_shows_only_listed_images_and_neither_labels_nor_names(case, store):
    with local_service(store.uri, access_log=False) as url, httpx.Client(trust_env=False) as http:
        root, who = f"{url}/v1/models/twins", {"reviewer": "A"}
        made = [http.post(f"{root}/concepts", json={"name": "Pale bar"}).json() for _ in range(2)]
        assert [own["name"] for own in made] == ["pale-bar"] * 2
        assert http.post(f"{root}/concepts", json={"name": "pale bar", "values": ["a", "b"]}).status_code == 422
        questions = f"{root}/worklists/pale-bar/questions"
        screen = http.get(questions, params=who)
        assert ".png" not in screen.text and "red" not in screen.text.replace("answered", "")
        image = screen.json()["questions"][0]["image"]
        assert http.get(f"{questions}/{image}/picture").headers["content-type"] == "image/png"
        held_back = case.truth.images[case.wrong[2]]
        assert http.get(f"{questions}/{held_back}/picture").status_code == 404
        for target, value, status in ((held_back, "yes", 404), (image, "maybe", 422), (image, "yes", 200)):
            body = {"concept": "Pale bar", "value": value}
            assert http.put(f"{questions}/{target}", params=who, json=body).status_code == status
        theirs = http.get(questions, params={"reviewer": "B"}).json()["questions"][0]
        assert (theirs["value"], theirs["answered_by_another"]) == (None, True)
        assert [own["done"] for own in http.get(f"{root}/worklists").json()] == [1]
        with dcbm.Client(url, "twins") as client:
            review = client.save_review(picture("green", seed=999), "green", {"Pale bar": True}, reviewer="A")
        assert review.concepts == {"Pale bar": True}
        for reviewer, done in (("B", 1), ("a", 0)):
            gone = http.delete(f"{questions}/{image}", params={"reviewer": reviewer, "concept": "Pale bar"})
            assert gone.json()["done"] == done
