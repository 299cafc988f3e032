import json
import pkgutil
import shutil
from pathlib import Path

import pytest
from support.command import dcbm_command
from support.stored import FOLDER, answers, fine_tune, sweep_on_timm

import dcbm
from dcbm.backbones.fetching import offering_blocks
from dcbm.data.dataset import load_dataset
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.report.decision_rule import decision_rule
from dcbm.store.records import Record, encode_record, parse_record
from dcbm.store.upgrades import newest_version
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.tune.records import read_result, read_trials

FIRST, FIRST_UNFINISHED, SECOND = (FOLDER / f"workspace-{name}.tar.xz" for name in ("0.1", "0.1-unfinished", "0.2"))

# One class held the choices of both heads, so a model listed those of the other head too, with dummy values.
DUMMY_CHOICES = {
    "values": {"decoupler", "intervention_values", "rectifier", "rectifier_strength"},
    "logits": {"hidden_dim", "evidence_weight", "class_weight"},
}

# The default model's explanations follow today's rule, whichever release trained it.
EXPLANATION = {"explained", "explanation", "explicit_label", "js", "concept_support", "alike", "log_odds"}


@pytest.fixture(params=sorted(FOLDER.glob("workspace-*.tar.xz")), ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return request.param


def only(*archives):
    return pytest.mark.parametrize("unpacked", archives, indirect=True, ids=lambda path: path.name)


def stored_files(pattern):
    return sorted(Path("dcbm-workspace").glob(pattern))


def assert_holds(expected, found, path=""):
    """Later code may add fields, and another processor may round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(value, found[key], f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (value, other) in enumerate(zip(expected, found, strict=True)):
            assert_holds(value, other, f"{path}/{index}")
    else:
        assert found == (pytest.approx(expected, abs=2e-3) if isinstance(expected, float) else expected), path


@pytest.mark.slow
def test_a_released_workspace_gives_its_answers(unpacked):
    expected, found = json.loads(Path("answers.json").read_text()), answers()
    found["report"] = [section for section in found["report"] if section in expected["report"]]  # it may gain some
    for version in (version for listing in expected["models"] for version in listing["versions"]):
        said, now = expected[version["model"]], found[version["model"]]
        if now["predict"]["concept_support"] is not None and version.get("outdated", True):
            without_old_explanations(version["summary"], [said["predict"], said["intervene"]])
        for new in (now["predict"], now["intervene"]):
            if new["concept_support"] is not None and not new["unfamiliar"]:
                assert new["explained"] == (new["confirmation"] >= 0.8)
    assert_holds(expected, found)


def without_old_explanations(summary, predictions):
    del summary["explained_share"]
    for prediction in predictions:
        for name in EXPLANATION:
            del prediction[name]
        for concept in prediction["concepts"]:
            del concept["contribution"], concept["doubted"]


@only(SECOND)
def test_versions_of_an_earlier_release_are_listed_as_outdated(unpacked):
    new = dcbm.train("calls", epochs=1).model
    (listing,) = dcbm_command("models", "calls", "--json").json
    assert {each["model"]: each["outdated"] for each in listing["versions"]} == {"calls@1": True, new: False}
    assert "Outdated, so train again: calls@1.\nAn earlier release trained" in dcbm_command("models", "calls").out


def record_kinds():
    """For each format, the class that reads all of it."""
    for module in pkgutil.walk_packages(dcbm.__path__, "dcbm."):
        if "FORMAT = " in Path(module.module_finder.find_spec(module.name).origin).read_text():
            pkgutil.resolve_name(module.name)
    return {kind.FORMAT: kind for kind in sorted(Record.__subclasses__(), key=lambda kind: len(kind.model_fields))}


def test_every_record_opens_whole_and_can_be_written_again(unpacked):
    kinds = record_kinds()
    for file in stored_files("**/*.json"):
        stored = json.loads(file.read_bytes())
        kind, body = kinds[stored["format"]], stored["body"]
        record = parse_record(file.read_bytes(), kind, file.name)
        if kind.FORMAT == "dcbm.model":
            dummies = DUMMY_CHOICES[record.config["head"]]
            body["choices"] = {name: value for name, value in body["choices"].items() if name not in dummies}
            if record.config["head"] == "values" and record.outdated:  # it was counted by another rule
                body["summary"]["explained_share"] = None
        if kind.FORMAT == "dcbm.sweep-result" and "sizes" in body:
            body["encoders"] = [size | {"backbone": size["backbone"] or body["backbone"]} for size in body.pop("sizes")]
        written = encode_record(record)
        assert_holds(body, json.loads(written)["body"], str(file))
        assert encode_record(parse_record(written, kind, file.name)) == written


def test_a_format_is_raised_with_the_formats_inside_it():
    """If this fails, give each outer format a step that upgrades the record inside it, and then change the numbers."""
    outer_to_inner = ("dcbm.archive", "dcbm.model", "dcbm.backbone")
    assert [newest_version(format) for format in outer_to_inner] == [2, 4, 4]


def test_a_backbone_keeps_the_id_that_its_features_and_sweeps_are_stored_under(unpacked):
    models = [dcbm.load(version.model) for listing in dcbm.list_models() for version in listing.versions]
    folders = {folder.name for folder in stored_files("features/*")}
    for backbone in (model.bundle.manifest.base_backbone for model in models if not model.bundle.manifest.imported):
        assert backbone.with_all_blocks().id in folders


@only(FIRST, SECOND)
def test_a_release_keeps_its_drawing_of_dicom_and_shares_only_the_cache_of_other_images(unpacked):
    erase_a_training_row()  # which writes both again
    backbone = dcbm.load("flowers@1").bundle.manifest.backbone
    assert backbone.rendering.as_in_0_2
    assert load_dataset(open_workspace(None), "flowers@1").rendering.as_in_0_2
    assert backbone.with_rendering(Rendering()).id == backbone.id != backbone.with_rendering(Rendering(redrawn=True)).id
    for old in (True, False):
        offered = offering_blocks(open_workspace(None), backbone.with_rendering(Rendering(as_in_0_2=old)))
        assert offered.rendering.as_in_0_2 == old


@only(FIRST_UNFINISHED)
def test_a_recall_that_was_fitted_to_validation_rows_is_not_promised_of_new_cases(unpacked):
    assert "required of corona, on validation rows" in decision_rule(dcbm.load("flowers@1").bundle.manifest)[1]


@only(FIRST_UNFINISHED, SECOND)
@pytest.mark.slow
def test_an_unfinished_sweep_starts_afresh_and_its_results_stay(shared_ray, unpacked, caplog):
    store, old = open_workspace(None), dcbm.load("flowers").bundle.manifest.sweep
    before = read_trials(store, old), read_result(store, old)
    settings = {"head": "logits", "decoupler": "least-squares"} if unpacked == FIRST_UNFINISHED else {}
    assert sweep_on_timm(trials=1, **settings).sweep != old
    assert f"Sweep {old} was run by an older release" in caplog.text
    assert (read_trials(store, old), read_result(store, old)) == before
    assert len(before[0]) == len(before[1].trials) == 2


@only(FIRST_UNFINISHED)
def test_a_fine_tuning_whose_checkpoint_has_no_record_starts_afresh(unpacked, monkeypatch, caplog):
    caplog.set_level("INFO", "dcbm")
    advance, epochs = TrainingRun.advance, []
    monkeypatch.setattr(TrainingRun, "advance", lambda run, epoch: (epochs.append(epoch), advance(run, epoch)))
    assert fine_tune(head="logits", decoupler="none").model == "tuned@1"
    assert epochs == list(range(1, 11))
    assert "Starting afresh" in caplog.text


@only(FIRST_UNFINISHED)
@pytest.mark.parametrize("command", ["clean", "erase"])
def test_files_that_nothing_reads_any_more_are_removed(unpacked, command):
    old_features, old_states = stored_files("features/*/*.*"), stored_files("checkpoints/*/*/*")
    assert old_features
    assert old_states
    if command == "clean":
        dcbm.clean()
    else:
        erase_a_training_row()
    assert [file for file in old_features + old_states if file.exists()] == []


def erase_a_training_row():
    dataset = load_dataset(open_workspace(None), "flowers@1")
    return dcbm.erase("flowers", subject=(dataset.subjects or dataset.paths)[dataset.rows_of("train")[0]])


def test_models_answer_as_before_once_an_erasure_has_rewritten_them(unpacked):
    expected, rewritten = json.loads(Path("answers.json").read_text()), erase_a_training_row().models
    assert rewritten
    for model in rewritten:
        found = dcbm.load(model).predict("flower.jpg").probabilities
        assert_holds(expected[model]["predict"]["probabilities"], found, model)
    assert len(load_dataset(open_workspace(None), "flowers@1").images) < 80


@only(FOLDER / "archives-0.2.tar.xz")
@pytest.mark.parametrize("archive", ["trained-by-0.1.zip", "with-regions.zip"])
def test_an_archive_of_a_release_imports(unpacked, archive):
    """Release 0.2 exported these, and imported each into the workspace beside them."""
    model = dcbm.load(dcbm.import_model(archive, workspace="empty").model, workspace="empty")
    found = [model.predict("flower.jpg"), model.intervene("flower.jpg", {"colour": "violet"})]
    assert_holds(json.loads(Path("answers.json").read_text())[archive], [each.probabilities for each in found])
    assert not dcbm.import_model(archive, name=archive[:4]).created


def test_a_newer_format_is_refused(unpacked):
    manifest = Path("dcbm-workspace/models/flowers/1.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DCBMError, match="Upgrade dcbm"):
        dcbm.load("flowers@1")
