import pytest
from PIL import Image
from support.sheets import Desk, labels_of

from dcbm.data.demo.flowers import KINDS, MARK_COLUMN, write_demo


def test_the_concepts_leave_two_pairs_of_kinds_open(tmp_path):
    result = Desk(tmp_path).describe(write_demo(tmp_path, rows=40))
    assert result.classes == sorted(KINDS)
    assert result.splits == {"train": 24, "val": 8, "test": 8}
    assert [attribute.values for attribute in result.attributes[1:3]] == [["pointed", "round"], None]
    assert len({kind._replace(halo=False) for kind in KINDS.values()}) == len(KINDS) - 2
    assert result.sufficiency.ceiling < 1


@pytest.mark.parametrize("shortcut", ["sun cup", "random"])
def test_the_table_says_which_pictures_have_the_mark(tmp_path, shortcut):
    desk = Desk(tmp_path)
    plain = desk.draft(write_demo(tmp_path / "plain", rows=8))
    marked = desk.draft(write_demo(tmp_path, rows=8, shortcut=shortcut), metadata=MARK_COLUMN)
    has_mark = [answer == "yes" for answer in marked.metadata[MARK_COLUMN]]
    assert 0 < sum(has_mark) < 8
    assert marked.concepts == plain.concepts
    assert has_mark == [a != b for a, b in zip(plain.images, marked.images, strict=True)]
    assert has_mark == [min(Image.open(tmp_path / path).getpixel((19, 30))) > 230 for path in marked.paths]
    if shortcut != "random":
        assert has_mark == [label == shortcut for label in labels_of(marked)]
