import pytest
from scipy.stats.contingency import association


def test_warnings(desk):
    table = desk.table(
        label=["cat", "dog"] * 12 + ["eel"],
        split=["train"] * 20 + ["val"] * 2 + ["test"] * 2 + ["train"],
        patient=[f"P{row % 21}" for row in range(24)] + ["P99"],
        never=[0] * 25,
        seldom=[1] + [0] * 24,
        meal=["pill", "rest"] * 12 + ["salt"],
    )
    desk.write("23.png", (desk.folder / "0.png").read_bytes())
    warnings = desk.describe(table).warnings
    for start, name in [
        ("Constant", "'never'"),
        ("Very rare", "'seldom'"),
        ("The label can be read", "'meal'"),
        ("Too small to split", "'eel'"),
        ("The same image is in two splits", "'23.png'"),
        ("The same image has two labels", "'23.png'"),
        ("A subject crosses splits", "'P0'"),
    ]:
        assert any(warning.startswith(start) and name in warning for warning in warnings), start


def test_figures_come_from_training_rows_and_a_sound_table_has_no_warning(desk):
    wet = [1] * 15 + [0] * 5 + [1] * 4 + [0] * 16
    result = desk.describe(
        desk.table(
            label=["cat"] * 20 + ["dog"] * 20 + ["cat", "dog"] * 4,
            split=["train"] * 40 + ["val"] * 4 + ["test"] * 4,
            wet=[*wet, 1, 0, 1, 1, 0, 1, 0, 1],
        )
    )
    assert result.warnings == []
    assert result.attributes[0].association == pytest.approx(association([[15, 5], [4, 16]]))
    assert result.attributes[0].label_accuracy == result.sufficiency.ceiling == 31 / 40
    assert (result.sufficiency.validation_accuracy, result.sufficiency.commonest) == (3 / 4, 1 / 2)


def test_concepts_that_settle_the_label_only_together(desk):
    result = desk.describe(desk.table(wet=[0, 0, 1, 1] * 10, big=[0, 1, 1, 0] * 10))
    assert (result.sufficiency.ceiling, result.sufficiency.validation_accuracy) == (1, 1)
    assert all(attribute.label_accuracy < 0.75 for attribute in result.attributes)
