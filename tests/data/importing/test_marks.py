import io
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.spots import write_csv, write_spots

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import load_dataset
from dcbm.data.marks import Mark, matching, region_members
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace

HEADER = ["image", "concepts", "x", "y", "mask"]
INSIDE = np.zeros((64, 96), bool)
INSIDE[8:24, 60:84] = True


@pytest.fixture
def imported(tmp_path):
    table, _ = write_spots(tmp_path, rows=16)

    def run(*marks, **options):
        file = write_csv(tmp_path / "marks.csv", [HEADER, *marks]) if marks else None
        result = dcbm.import_dataset(table, name="spots", marks=file, workspace=tmp_path / "w", **options)
        return load_dataset(open_workspace(tmp_path / "w"), result.dataset).marks, result

    return run


def is_the_box(mark):
    return np.array_equal(np.argwhere(mark.hits())[[0, -1]], [[8, 40], [23, 55]])


def test_points_and_absence_are_stored_under_one_spelling(imported):
    marks, result = imported(
        ["0.png", "spot", 0.25, "0,5", ""], ["./1.png", "SPOT", "", "", ""], ["4.png", "l*", 0, 1, ""]
    )
    assert marks[:5] == [(Mark("spot", 0.25, 0.5),), (Mark("spot"),), (), (), (Mark("l*", 0, 1),)]
    assert any("No training image shows where 'l*'" in warning for warning in result.warnings)
    assert any("Give --marks to keep them" in warning for warning in imported()[1].warnings)


def palette():
    image = Image.fromarray(INSIDE.astype(np.uint8), "P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        ("png", lambda: Image.fromarray(INSIDE)),
        ("png", lambda: Image.fromarray(INSIDE.astype(np.uint8))),
        ("png", lambda: Image.fromarray(INSIDE.astype(np.uint16))),
        ("png", palette),
        ("png", lambda: Image.fromarray(np.stack([0 * INSIDE] * 3 + [128 * INSIDE], 2).astype(np.uint8))),
        ("tif", lambda: Image.fromarray(INSIDE.astype(np.float32))),
        ("jpg", lambda: Image.fromarray(255 * INSIDE.astype(np.uint8))),
    ],
)
def test_a_mask_means_the_same_however_it_was_saved(imported, tmp_path, suffix, make):
    make().save(tmp_path / f"mask.{suffix}")
    assert is_the_box(imported(["0.png", "*", "", "", f"mask.{suffix}"])[0][0][0])


def trimap(inside, ground, border):
    values = np.full(INSIDE.shape, ground, np.uint8)
    values[8:24, 60:84], values[10:22, 62:82] = border, inside
    return values


@pytest.mark.parametrize(
    ("file", "values"),
    [
        ("mask.png", trimap(1, 2, 3)),
        ("mask.png", trimap(0, 255, 0)),
        ("mask.png", ~INSIDE),
        ("mask.jpg", trimap(0, 255, 0)),
        ("mask.png", np.dstack([trimap(255, 255, 255), *[trimap(0, 255, 0)] * 2])),
    ],
    ids=["a trimap", "black on white", "of one bit", "as a JPEG", "red on white"],
)
def test_a_mask_whose_ground_is_not_black_stops_the_import_with_the_line_that_reads_it(
    imported, tmp_path, file, values
):
    Image.fromarray(values).save(tmp_path / file)
    with pytest.raises(DCBMError, match="1 mask of 1") as stop:
        imported(["0.png", "*", "", "", file], skip_bad_rows=True)
    (tmp_path / "plan.yaml").write_text(re.search("`(inside: .*)`", str(stop.value))[1])
    assert is_the_box(imported(["0.png", "*", "", "", file], plan=tmp_path / "plan.yaml")[0][0][0])
    (tmp_path / "plan.yaml").write_text("inside: 150")
    with pytest.raises(DCBMError, match="No mask has a value"):
        imported(["0.png", "*", "", "", file], plan=tmp_path / "plan.yaml")


def test_among_sound_masks_a_full_one_passes_and_an_inverted_one_does_not(imported, tmp_path):
    for name, values in {"sound": INSIDE, "full": INSIDE | True, "inverted": ~INSIDE}.items():
        Image.fromarray(values).save(tmp_path / f"{name}.png")
    sound = [[f"{row}.png", "*", "", "", "sound.png"] for row in range(3)]
    assert imported(*sound, ["3.png", "*", "", "", "full.png"])[0][3][0].hits().all()
    for marks in ([*sound, ["3.png", "*", "", "", "inverted.png"]], [["3.png", "*", "", "", "full.png"]]):
        with pytest.raises(DCBMError, match=f"1 mask of .*{marks[-1][-1]}"):
            imported(*marks)


def test_a_mask_column_and_a_turned_image(imported, tmp_path):
    exif, turned = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(tmp_path / "0.png").transpose(Image.Transpose.ROTATE_90).save(turned, "PNG", exif=exif)
    (tmp_path / "0.png").write_bytes(turned.getvalue())
    (tmp_path / "outlines").mkdir()
    Image.fromarray(INSIDE).save(tmp_path / "outlines" / "first.png")
    lines = (tmp_path / "spots.csv").read_text().splitlines()
    (tmp_path / "spots.csv").write_text(
        "\n".join([f"{lines[0]},outline", f"{lines[1]},first.png", *(f"{x}," for x in lines[2:])])
    )
    marks, _ = imported(mask_column="outline")
    assert (marks[0][0].region, is_the_box(marks[0][0]), any(marks[1:])) == ("*", True, False)
    Image.fromarray(INSIDE.T).save(tmp_path / "outlines" / "first.png")
    with pytest.raises(DCBMError, match=r"line 2: .* 64 by 96 pixels, and its image 96 by 64. Turn it"):
        imported(mask_column="outline")


def test_each_bad_mark_is_reported_by_its_line(imported, tmp_path):
    Image.new("L", (10, 10)).save(tmp_path / "small.png")
    bad = {
        "outside the picture": ["0.png", "spot", 40, 30, ""],
        "Its y is ''": ["0.png", "spot", 0.5, "", ""],
        "outside the picture. Give": ["0.png", "spot", "nan", 0, ""],
        "matches no concept": ["0.png", "wing*", 0.5, 0.5, ""],
        "Did you mean 'spot'": ["0.png", "spots", 0.5, 0.5, ""],
        "10 by 10 pixels": ["0.png", "spot", "", "", "small.png"],
        "both a point and a mask": ["0.png", "spot", 0, 0, "small.png"],
        "gone.png": ["gone.png", "spot", 0, 0, ""],
    }
    with pytest.raises(DCBMError) as raised:
        imported(*bad.values())
    assert [(each.line, words in each.message) for each, words in zip(raised.value.problems, bad, strict=True)] == [
        (line, True) for line in range(2, 10)
    ]
    assert not (tmp_path / "w").exists()
    marks, result = imported(*bad.values(), ["1.png", "spot", 1, 1, ""], skip_bad_rows=True)
    assert (result.rows, sum(map(len, marks))) == (16, 1)


def test_a_concept_goes_to_the_narrowest_region_that_matches():
    concepts = [
        Concept("wing=red", "wing", "red"),
        Concept("wing=blue", "wing", "blue"),
        Concept("wing [tip]"),
        Concept("a" * 60),
    ]
    assert region_members(["*", "Wing*", "wing=red"], concepts) == [[3], [2], [0, 1]]
    assert matching("wing [tip]", concepts) == [2]
    assert matching("*a" * 30 + "*b", concepts) == []
