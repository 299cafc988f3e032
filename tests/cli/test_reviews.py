import csv
import io
import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from support.reviewing import files_in, review
from support.service import release
from support.tiny import COLOURS, TinyWorkspace, picture
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.reviews.worklists import Worklist
from dcbm.store.blobs import sha256
from dcbm.store.workspace import open_workspace

NEW = picture("green", seed=1000)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("feedback"))
    release(workspace, epochs=20)
    return workspace


@pytest.fixture
def store(trained, tmp_path):
    store = open_workspace(shutil.copytree(trained.path, tmp_path / "workspace"))
    review(store, "a", NEW, "green", {"colour": "green", "bar": False}, reviewer="=Zoë", case_id="007")
    review(store, "b", picture(seed=1001), "red plain")
    review(store, "c", picture(seed=1001), "blue")
    return store


@pytest.fixture
def run(store):
    def run(*arguments):
        line = [*map(str, arguments), "--workspace", store.uri]
        printed = CliRunner().invoke(app, line, catch_exceptions=False).stdout
        return json.loads(printed) if "--json" in line else printed

    return run


def test_conflicts_are_flagged_kept_out_of_a_merge_and_settled_by_deleting(run, store, trained):
    assert [each["id"] for each in run("feedback", "list", "tiny", "--conflicts", "--json")] == ["b", "c"]
    assert "label   red plain   blue" in run("feedback", "list")
    before = files_in(store.root)
    assert "3 reviews: 1 added, 2 conflict." in run("feedback", "merge", "tiny", "--dry-run")
    with pytest.raises(DCBMError, match="no review 'z', so nothing was deleted"):
        run("feedback", "delete", "tiny", "c", "z")
    assert files_in(store.root) == before
    assert run("feedback", "delete", "tiny", "c", "--json") == ["c"]
    assert "Stored tiny@2: tiny@1 with reviews, 122 training rows" in run("feedback", "merge", "tiny")
    assert run("feedback", "merge", "tiny", "--json")["created"] is False
    quick = {"epochs": 1, "hidden_dim": 0, "head": "logits", "decoupler": "none", "rectifier": "bayes"}
    assert dcbm.train("tiny", backbone=trained.backbone, workspace=store.uri, **quick).dataset == "tiny@2"


def test_an_export_has_a_row_and_an_image_for_each_review_and_no_formula(run, tmp_path):
    run("feedback", "export", "tiny", tmp_path / "out.csv")
    first, second, _ = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    said = {"reviewer": "'=Zoë", "case_id": "007", "concept:colour": "green", "concept:bar": "no", "conflicts": ""}
    assert said.items() <= first.items()
    assert (second["concept:bar"], second["conflicts"]) == ("", "Review c, by A, differs on the label.")
    assert Image.open(tmp_path / first["image"]).tobytes() == Image.open(io.BytesIO(NEW)).tobytes()


def test_the_list_fits_80_columns_and_a_disagreement_is_settled_by_the_start_of_an_id(run, store):
    ids = [sha256(bytes([number]))[:32] for number in range(2)]
    long = "The second reader of the evening shift"
    review(store, ids[0], NEW, "blue", {"colour=green": False, "bar": True}, reviewer=long, case_id="0" * 40)
    review(store, ids[1], NEW, "blue", {"bar": True}, reviewer="C")
    (store.root / "reviews/tiny/empty.json").touch()
    lines = run("feedback", "list", "tiny").splitlines()
    assert max(map(len, lines)) <= 80
    rows = [line.split() for line in lines]
    assert ["id", "a", ids[0][:8], ids[1][:8]] in rows
    assert ["colour", "green", "not", "green", "-"] in rows and ["bar", "no", "yes", "yes"] in rows

    agreement = run("feedback", "agreement", "tiny", "--json")
    assert agreement["attributes"] == {"bar": {"pairs": 3, "disagreements": 2, "share": 2 / 3}}
    assert "66.7%" in run("feedback", "agreement", "tiny")
    settlement = run("feedback", "settle", "tiny", ids[1][:8], "--reviewer", "D", "--json")
    assert (settlement["label"], settlement["concepts"]) == ("blue", {"bar": True})
    assert [each["id"] for each in run("feedback", "list", "--conflicts", "--json")] == ["b", "c"]
    assert run("feedback", "agreement", "tiny", "--json") == agreement
    deleted = run("feedback", "delete", "tiny", settlement["id"][:12], "empty", "--json")
    assert deleted == [settlement["id"], "empty"]
    assert len(run("feedback", "list", "--conflicts", "--json")) == 5


def test_agreement_gives_error_rates_that_the_next_training_takes(run, store, trained):
    for number in range(12):
        image = picture(list(COLOURS)[number % 3], bar=number % 2, dot=number // 6, seed=3000 + number)
        review(store, f"one-{number}", image, concepts={"bar": True, "dot": True})
        second = {"bar": number >= 2} | ({"dot": True} if number else {})  # a pair too few for `dot`
        review(store, f"two-{number}", image, concepts=second, reviewer="B")
    setting = shlex.split(run("feedback", "agreement", "tiny").splitlines()[-1])
    model = run("train", "tiny", "--backbone", trained.backbone, "--epochs", 1, *setting, "--json")["model"]
    rates = dcbm.load(model, workspace=store.uri).bundle.manifest.train_config.error_rates
    assert rates == {"bar": pytest.approx(2.5 / 13, abs=1e-4)}


@pytest.mark.parametrize("again", ["out.csv", "out.parquet"])
def test_exporting_again_removes_a_deleted_reviews_image_and_nothing_else(run, tmp_path, again):
    run("feedback", "export", "tiny", tmp_path / "out.parquet")
    run("feedback", "export", "tiny", tmp_path / again)
    (tmp_path / "out-images" / "mine.png").write_bytes(NEW)
    run("feedback", "delete", "tiny", "b")
    run("feedback", "export", "tiny", tmp_path / again)
    assert sorted(file.name for file in (tmp_path / "out-images").iterdir()) == ["a.png", "c.png", "mine.png"]


def test_an_export_neither_removes_nor_overwrites_the_images_of_a_users_own_table(run, tmp_path):
    (folder := tmp_path / "labels-images").mkdir()
    (folder / "mine.png").write_bytes(b"mine")
    (tmp_path / "labels.csv").write_text("id,image\nmine,labels-images/mine.png\nb,labels-images/b.png\n")
    (folder / "b.png").write_bytes(b"mine too")
    with pytest.raises(DCBMError, match="no export wrote it"):
        run("feedback", "export", "tiny", tmp_path / "labels.parquet")
    (folder / "b.png").rename(folder / "moved.png")
    run("feedback", "export", "tiny", tmp_path / "labels.parquet")
    assert [(folder / name).read_bytes() for name in ("mine.png", "moved.png")] == [b"mine", b"mine too"]


def test_the_queue_stores_a_worklist_in_its_order_until_it_is_deleted(run, store, tmp_path):
    (folder := tmp_path / "new").mkdir()
    for seed, colour in enumerate(["red", "green", "blue", "red"]):
        (folder / f"{seed}.png").write_bytes(picture(colour, seed=2000 + seed))
    before = files_in(store.root)
    queue = run("queue", "tiny", folder, "--top", 3, "--worklist", "monday", "--blind", "--json")
    items = Worklist(store, "tiny", "monday").read().items
    assert [str(folder / item.filename) for item in items] == [each["image"] for each in queue["images"]]
    review(store, "done", (folder / items[1].filename).read_bytes())
    (listed,) = run("worklist", "list", "tiny", "--json")
    assert {"name": "monday", "total": 3, "done": 1, "blind": True}.items() <= listed.items()
    assert "shared out, blind" in run("worklist", "list", "tiny")
    for flags, says in (
        (["--worklist", "monday"], "already"),
        (["--worklist", "a/b"], "name"),
        (["--blind"], "--worklist"),
    ):
        with pytest.raises(DCBMError, match=says):
            run("queue", "tiny", folder, *flags)
    with pytest.raises(DCBMError, match="Did you mean 'monday'"):
        run("worklist", "delete", "tiny", "mondy")
    run("worklist", "delete", "tiny", "monday")
    run("feedback", "delete", "tiny", "done")
    assert files_in(store.root) == before


def test_the_queue_puts_odd_images_first_leaves_out_known_ones_and_keeps_none(run, store, trained, tmp_path):
    noise = io.BytesIO()
    Image.fromarray(255 * np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8)).save(noise, "PNG")
    files = {f"plain{seed}.png": picture("blue", seed=2000 + seed) for seed in range(5)}
    files |= {"strange.png": noise.getvalue(), "twin.png": files["plain0.png"], "broken.png": NEW[:200]}
    files |= {"reviewed.png": NEW, "imported.png": read_image(store, trained.dataset.images[0])}
    (folder := tmp_path / "new").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    before, top, table = files_in(store.root), tmp_path / "top", tmp_path / "queue.csv"
    queue = run("queue", "tiny", folder, "--top", 2, "--copy-to", top, "--output", table, "--json")
    assert (queue["ranked"], queue["known"], len(queue["unreadable"])) == (6, 3, 1)
    assert "drifting" in queue["images"][0]["reasons"] and "drifting" not in queue["images"][1]["reasons"]
    assert (top / "1-strange.png").read_bytes() == files["strange.png"]
    assert [row["rank"] for row in csv.DictReader(table.read_text().splitlines())] == ["1", "2"]
    assert "drifting" in run("queue", "tiny", folder)
    assert files_in(store.root) == before
    with pytest.raises(DCBMError, match="new or empty folder"):
        run("queue", "tiny", folder, "--copy-to", top)
