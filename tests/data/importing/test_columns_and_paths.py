import unicodedata

import pytest
from support.sheets import labels_of

from dcbm.errors import DCBMError


@pytest.mark.parametrize(
    "typed",
    [
        "photos/Café/Rex.1.png",
        "photos\\Café\\Rex.1.png",
        "./PHOTOS/café/rex.1.PNG",
        "photos/Café/Rex.1",
        "Café/Rex.1.png",
        "rex.1.png",
        "Rex.1",
        "/data/local-files/?d=photos/Caf%C3%A9/Rex.1.png",
        "/data/upload/3/a1b2c3d4-Rex.1.png",
        "C:\\Users\\lab\\photos\\Café\\Rex.1.png",
    ],
)
def test_paths_as_people_type_them(desk, typed):
    on_disk = unicodedata.normalize("NFD", "photos/Café/Rex.1.png")
    desk.images(on_disk, "b.png", ".trash/Rex.1.png")
    desk.write("photos/Rex.1.txt", "not an image")
    assert desk.draft(desk.table(image=[typed, "b.png"])).paths == [on_disk, "b.png"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("1.png", "could be any of 'cats/1.png', 'dogs/1.png'"),
        ("cats/2.png", "no image 'cats/2.png'"),
        ("cats/b.png", "no image 'cats/b.png'"),
        ("dogs/2", "could be any of"),
        ("https://example.org/9.png", "is a URL"),
    ],
)
def test_a_path_never_gets_another_folders_file(desk, typed, message):
    desk.images("cats/1.png", "dogs/1.png", "dogs/2.png", "dogs/2.jpg", "b.png")
    with pytest.raises(DCBMError, match=message):
        desk.draft(desk.table(image=[typed, "b.png"]))


def test_the_images_folder(desk):
    desk.images("photos/a.png", "photos/b.png")
    table = desk.table("sheets/t.csv", image=["a.png", "photos/b.png"])
    with pytest.raises(DCBMError, match=r"None of the images was found.*--images"):
        desk.draft(table)
    assert desk.draft(table, images=desk.folder / "photos").paths == ["a.png", "b.png"]


def test_the_image_column_is_found_by_its_files(desk):
    desk.images("p/A1.png", "p/B2.png")
    result = desk.describe(desk.write("t.csv", "code,Diagnosis\nA1,cat\nB2,dog\n"))
    assert (result.columns.image, result.columns.label) == (["code"], "Diagnosis")
    assert result.columns.guessed == ["image", "label"]


def test_two_views_are_asked_about_and_then_share_a_split(desk):
    front, side = (desk.images(*(f"{view}/{row}.png" for row in range(20))) for view in ("front", "side"))
    table = desk.table(rows=20, image=None, front=front, side=[*side[:-1], ""])
    with pytest.raises(DCBMError, match="--image-column 'front,side'"):
        desk.draft(table)
    dataset = desk.draft(table, image_column="front,side")
    assert dataset.paths[:3] == ["front/0.png", "side/0.png", "front/1.png"]
    assert len(dataset.paths) == 39
    assert dataset.splits[0:38:2].tolist() == dataset.splits[1:38:2].tolist()
    assert len(set(dataset.splits)) == 3


@pytest.mark.parametrize("header", ["image,kind,mood", "image,species,diagnosis"])
def test_an_unclear_label_column_is_asked_about(desk, header):
    desk.images("a.png")
    with pytest.raises(DCBMError, match="--label-column"):
        desk.draft(desk.write("t.csv", f"{header}\na.png,cat,calm\n"))


@pytest.mark.parametrize(
    "label_map",
    [
        {"Tabby": "cat", "eel": None},
        ["tabby=cat", "eel="],
        "tabby=cat,eel=",
        "old,new\ntabby,cat\neel,\n",
        "eel;\ntabby;cat\n",
    ],
)
def test_label_map_merges_and_drops(desk, label_map):
    table = desk.table(label=["cat", "tabby", "dog", "eel"])
    (desk.folder / "3.png").unlink()  # a dropped row's image is not needed
    if "\n" in str(label_map):
        label_map = desk.write("map.csv", label_map)
    assert labels_of(desk.draft(table, label_map=label_map)) == ["cat", "cat", "dog"]


def test_label_map_mistakes(desk):
    table = desk.table(label=["cat", "tabby", "dog"])
    with pytest.raises(DCBMError, match="Did you mean 'tabby'"):
        desk.draft(table, label_map="taby=cat")
    with pytest.raises(DCBMError, match="line 1: Unknown label 'taby'"):
        desk.draft(table, label_map=desk.write("map.csv", "taby,feline\ndog,canine\n"))
    with pytest.raises(DCBMError, match="at least two classes"):
        desk.draft(table, label_map="tabby=cat,dog=")


def test_labels_that_differ_only_in_case_are_one_unless_mapped_apart(desk):
    table = desk.table(label=["a", "A", "a", "b"])
    assert labels_of(desk.draft(table)) == ["a", "a", "a", "b"]
    assert labels_of(desk.draft(table, label_map="a=small,A=capital")) == ["small", "capital", "small", "b"]


def test_a_new_label_from_a_terminal_in_another_encoding_is_refused(desk):
    with pytest.raises(DCBMError, match="not UTF-8 text"):
        desk.draft(desk.table(rows=4), label_map="cat=caf\udce9")
