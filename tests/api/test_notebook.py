"""DataFrames and features in, and tables out."""

from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support.command import dcbm_command
from support.service import local_service
from support.tiny import SMALL, picture

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.data.vectors import read_vector
from dcbm.store.workspace import open_workspace


def rows(count=240):
    random = np.random.default_rng(0)
    loud, high = random.random((2, count)) < 0.5
    labels = np.where(loud, np.where(high, "<b>shriek</b>", "roar"), "purr")
    features = np.column_stack([loud, high, ~loud, ~high]) + random.normal(0, 0.2, (count, 4))
    return pd.DataFrame({"label": labels, "loud": loud, "high": high}), features


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    path, (table, features) = tmp_path_factory.mktemp("vectors"), rows()
    dcbm.import_dataset(table, features=features, name="calls", workspace=path)
    dcbm.train("calls", promote=True, workspace=path, **SMALL | {"epochs": 40})
    return path


ROAR = [1.0, 0.0, 0.0, 1.0]


def test_a_vector_is_taken_in_every_form(workspace, tmp_path):
    model = dcbm.load("calls", workspace=workspace)
    np.save(tmp_path / "one.npy", ROAR)
    forms = [ROAR, np.array([ROAR]), torch.tensor(ROAR, requires_grad=True).bfloat16(), tmp_path / "one.npy"]
    first, *others = map(model.predict, forms)
    assert (first.label, first.explained, others) == ("roar", True, [first] * 3)
    assert model.predict([ROAR, ROAR]).label == "roar"
    assert [one.label for one in model.predict_many(np.array([ROAR, [0, 0, 1, 1]]))] == ["roar", "purr"]
    assert model.intervene([0.5, 0, 0.5, 1], {"loud": False}).label == "purr"
    assert dcbm_command("predict", "calls", tmp_path, "--workspace", workspace, "--json").json[0]["label"] == "roar"
    assert dcbm.evaluate("calls", workspace=workspace).label_accuracy > 0.9
    assert "summary" in dcbm.write_report("calls", output=tmp_path, seeds=1, workspace=workspace).sections


@pytest.mark.parametrize(
    ("given", "message"),
    [([1.0, 2.0], "shape \\[2\\].*4 numbers"), ([np.nan] * 4, "holds NaN"), (picture(), "is no vector")],
    ids=["short", "nan", "image"],
)
def test_what_is_no_vector_for_it_is_refused(given, message, workspace):
    with pytest.raises(dcbm.DCBMError, match=message):
        dcbm.load("calls", workspace=workspace).predict(given)


@pytest.mark.parametrize("option", [{"backbone": "resnet18"}, {"finetune": 1}])
def test_features_take_no_backbone(option, workspace):
    with pytest.raises(dcbm.DCBMError, match="holds features and no images"):
        dcbm.train("calls", workspace=workspace, **option)


def test_the_service_takes_vectors_and_their_reviews_are_merged(workspace, tmp_path):
    local, new = dcbm.load("calls", workspace=workspace).predict(ROAR), [0.9, 0.1, 0.2, 0.8]
    with local_service(workspace) as url:
        client, route = dcbm.Client(url), f"{url}/v1/models/calls"
        assert client.describe().vector_width == 4
        assert client.predict(np.array(ROAR)) == client.predict(ROAR) == local
        assert httpx.post(f"{route}/predict", json={"image": [1, 0, 0, 1]}).json()["label"] == "roar"
        short, whole = httpx.post(f"{route}/predict-batch", json={"images": [[1], ROAR]}).json()["results"]
        assert (short["error"]["status"], whole["prediction"]["label"]) == (422, "roar")
        assert httpx.get(f"{route}/samples").json() == []
        client.save_review(new, "purr", {"loud": False}, reviewer="A")
    store = open_workspace(workspace)
    merged = load_dataset(store, dcbm.merge_reviews("calls", workspace=workspace).dataset)
    assert (len(merged.images), merged.classes[merged.labels[-1]]) == (241, "purr")
    assert read_vector(read_image(store, merged.images[-1]), 4) == pytest.approx(new)
    dcbm.export_reviews("calls", tmp_path / "reviews.csv", workspace=workspace)
    assert np.load(next(tmp_path.glob("*/*.npy"))) == pytest.approx(new)


def test_results_show_as_tables_and_names_stay_text(workspace):
    model = dcbm.load("calls", workspace=workspace)
    answer = model.predict([1, 1, 0, 0])
    pages = [
        each._repr_html_()
        for each in (answer, model.rectify(answer, "purr"), dcbm.evaluate("calls", workspace=workspace))
    ]
    assert all("<table>" in page and "<b>" not in page for page in pages)
    assert "says &lt;b&gt;shriek&lt;/b&gt;" in pages[0]
    assert (">loud</td>" in pages[1], ">Label accuracy</td>" in pages[2]) == (True, True)


def test_each_vector_stays_with_its_row_when_others_are_left_out(store, tmp_path):
    table, features = rows(60)
    table.loc[3, "label"], features[5, 0] = "noise", np.inf
    table.index += 1000
    options = {"label_map": {"noise": None}, "name": "calls", "workspace": store.root}
    with pytest.raises(dcbm.DCBMError, match="The table, row 5: Its vector holds NaN"):
        dcbm.import_dataset(table, features=features, **options)
    dcbm.import_dataset(table, features=pd.Series(list(features)), skip_bad_rows=True, **options)
    dataset, kept = load_dataset(store, "calls"), [row for row in range(60) if row not in (3, 5)]
    assert np.allclose([read_vector(read_image(store, image), 4) for image in dataset.images], features[kept])
    assert [dataset.classes[label] for label in dataset.labels] == table.label.iloc[kept].tolist()

    table.to_csv(tmp_path / "calls.csv", index=False)
    np.save(tmp_path / "features.npy", features)
    flags = "--name", "calls", "--label-map", "noise=", "--skip-bad-rows", "--workspace", store.root, "--json"
    assert not dcbm_command("import", tmp_path / "calls.csv", "--features", tmp_path / "features.npy", *flags).json[
        "created"
    ]


@pytest.mark.parametrize(
    ("table", "features", "message"),
    [
        (rows(20)[0], np.ones((19, 4)), "has 20 rows, not counting empty ones, and the features have 19"),
        (rows(20)[0], np.ones(20), r"shape \[20\]"),
        (rows(20)[0], [[1.0], [1.0, 2.0]], "cannot be read"),
        (rows(20)[0], "absent.npy", "cannot be read"),
        (7, np.ones((20, 4)), "Give a file's path, a DataFrame or an Arrow table"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_is_stored(table, features, message, store):
    with pytest.raises(dcbm.DCBMError, match=message):
        dcbm.import_dataset(table, features=features, name="calls", workspace=store.root)
    assert not store.root.exists()


def test_a_frame_as_pandas_holds_it_gives_what_its_file_gives(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(f"{row}.png") for row in range(24)]
    for row, path in enumerate(paths):
        path.write_bytes(picture(seed=row))
    columns = {
        "image": paths,
        "label": pd.Categorical(["a", "b"] * 12),
        "veil": [1.0, 0.0, np.nan] * 8,
        "ulcer": [True, "no", None, 1] * 6,
        "dots": pd.array([True, False, False, pd.NA] * 6, dtype="boolean"),
    }
    frame = pd.DataFrame(columns, index=pd.Index([f"P{row // 2}" for row in range(24)], name="patient"))
    frame.to_csv("table.csv")
    result = dcbm.import_dataset(frame, name="lesions", workspace=store.root)
    assert (result.concepts, result.columns.subject) == (["veil", "ulcer", "dots"], "patient")
    for same in ("table.csv", pa.Table.from_pandas(pd.read_csv("table.csv"))):
        assert not dcbm.import_dataset(same, name="lesions", workspace=store.root).created
