"""`concept_importance` on plain arrays and callables."""

import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from dcbm import DCBMError, concept_importance
from dcbm.importance import settings
from dcbm.importance import tournament as study

SCORES = np.random.default_rng(0).normal(size=(400, 3))
TESTS = [{"test": "global"}, {"test": "conditional"}, {"test": "local", "image": 0}]
every_test = pytest.mark.parametrize("test", TESTS, ids=lambda options: options["test"])


def examine(model=SCORES[:, 0], **options):
    return concept_importance(model, **{"scores": SCORES, "shuffles": 4} | options)


def verdicts(*arguments, **options):
    return {finding.concept: finding.verdict for finding in examine(*arguments, **options)}


@every_test
def test_a_callable_with_a_bank_equals_its_values(test):
    bank = np.random.default_rng(1).normal(size=(3, 2))
    called = examine(lambda rows: rows[:, 0], embeddings=SCORES, bank=bank, scores=None, **test)
    given = examine(scores=SCORES @ bank, **test)
    assert [found.e_value for found in called] == pytest.approx([found.e_value for found in given])


@every_test
def test_units_and_the_division_of_work_change_nothing(test, monkeypatch):
    whole = examine(**test)
    monkeypatch.setattr(study, "_CONCEPTS_PER_JOB", 2)
    monkeypatch.setattr(settings, "_PAYOFFS_AT_ONCE", 1)
    divided = examine(1e-6 * SCORES[:, 0], scores=SCORES * [1e6, 1, 1e-6] + 5, **test)
    assert [found.e_value for found in divided] == pytest.approx([found.e_value for found in whole], rel=1e-4)
    assert examine(seed=1, **test) != whole


@every_test
def test_a_single_concept(test):
    assert verdicts(scores=SCORES[:, 0], **test) == {"0": "important"}


@every_test
def test_a_constant_concept_is_said_to_be(test):
    found = examine(scores=np.column_stack([SCORES[:, 0], np.full(400, 0.1)]), **test)
    assert [finding.verdict for finding in found] == ["important", "constant"]
    assert (found[1].rejected, found[1].rejection_rate, found[1].rejection_time) == (False, None, None)


@every_test
@pytest.mark.parametrize("rows", [2, 3, 5, 30])
def test_too_few_rows_are_said_to_be(test, rows, caplog):
    assert set(verdicts(SCORES[:rows, 1], scores=SCORES[:rows], **test).values()) == {"too_few_rows"}
    assert "Too few rows" in caplog.text


@every_test
def test_a_constant_class_score_is_said_to_be(test):
    assert set(verdicts(np.ones(400), **test).values()) == {"constant"}


def test_ties():
    coins = SCORES > 0.5
    assert verdicts(coins[:, 0], scores=coins) == {"0": "important", "1": "not_shown", "2": "not_shown"}


def test_a_duplicate_cannot_be_tested_given_its_twin():
    found = verdicts(scores=SCORES[:, [0, 0, 1]], test="conditional")
    assert found == {"0": "redundant", "1": "redundant", "2": "not_shown"}


def test_names_choose_classes_and_concepts(tmp_path):
    names = {"class_names": ["cat", "dog"], "concept_names": ["purrs", "barks", "sleeps"]}
    found = examine(SCORES[:, :2], classes="dog", concepts=["sleeps", "barks"], output=tmp_path / "f.parquet", **names)
    assert [(one.label, one.concept, one.rejected) for one in found] == [
        ("dog", "barks", True),
        ("dog", "sleeps", False),
    ]
    assert pq.read_table(tmp_path / "f.parquet").to_pylist() == [vars(one) for one in found]
    local = examine(SCORES[:, :2], test="local", image=int(SCORES[:, 1].argmax()), given="purrs", **names)
    assert {one.label for one in local} == {"dog"}


def test_a_float32_predictor_is_given_float32():
    seen = set()
    embeddings = SCORES.astype(np.float32)
    examine(lambda rows: seen.add(rows.dtype) or rows[:, 0], embeddings=embeddings, test="local", image=0)
    assert seen == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": np.where(np.arange(400)[:, None] == 7, np.nan, SCORES)}, "nan in row 7, column 0"),
        ({"model": np.full(400, np.inf)}, "class scores hold inf"),
        ({"model": lambda rows: rows[:5], "embeddings": SCORES}, "400 embeddings gave 5 rows"),
        ({"model": lambda rows: rows}, "applied to embeddings"),
        ({"scores": SCORES[:9]}, "400 rows of class scores and 9 rows of concept scores"),
        ({"scores": np.zeros((400, 0))}, "not empty"),
        ({"scores": [["red"]] * 400}, "not an array of numbers"),
        ({"scores": None}, "Give either bank"),
        ({"scores": None, "embeddings": SCORES, "bank": np.ones((2, 3))}, r"\[features, concepts\]"),
        ({"class_names": ["melanoma"], "classes": "melanona"}, "Did you mean 'melanoma'"),
        ({"concept_names": ["a", "a", "b"]}, "2 distinct names"),
        ({"concepts": []}, "empty"),
        ({"test": "globl"}, "Did you mean 'global'"),
        ({"test": "local"}, "about one image"),
        ({"test": "local", "image": 400}, "one of the 400 rows"),
        ({"test": "local", "image": [0.0, 1.0]}, "row number"),
        ({"test": "local", "image": 0, "given": -1}, "0 or more"),
        ({"image": 0}, "--test local"),
        ({"level": 5}, "level must be"),
        ({"shuffles": 0}, "shuffles must be"),
        ({"rounds": 0}, "rounds must be"),
        ({"seed": -1}, "seed must be"),
        ({"sampler": "kde"}, "Unknown sampler"),
        ({"sampler": "density", "neighbours": 1}, "at least 2"),
        ({"head": "implicit"}, "head="),
        ({"output": "findings.csv"}, ".parquet"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(DCBMError, match=message):
        examine(**options)


@pytest.mark.slow
@pytest.mark.parametrize("test", ["global", "conditional"])
def test_memory_does_not_grow_with_the_square_of_the_rows(test):
    peaks = []
    for rows in (2_000, 8_000):
        scores = np.random.default_rng(0).normal(size=(rows, 2))
        tracemalloc.start()
        examine(scores[:, 0], scores=scores, test=test, shuffles=1, rounds=rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 5 * peaks[0]


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[2] / "docs" / "importance.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.partition("```python")[2].partition("```")[0], names)
    assert names["findings"][0].concept == "used"
