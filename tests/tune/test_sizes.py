"""Input sizes under a latency budget, and a sweep's metrics."""

import math
import re

import pytest
from support.prometheus import needs_prometheus, panel_queries, prometheus
from support.sweeps import small_definition, small_sweep

import dcbm
from dcbm.api import sweep as api
from dcbm.cli.sweep import show_leaderboard
from dcbm.data.scans import AS_STORED
from dcbm.errors import DCBMError
from dcbm.serve.network import free_port
from dcbm.tune import sizes
from dcbm.tune.definition import Selection
from dcbm.tune.metrics import exported
from dcbm.tune.records import SizeStanding


@pytest.fixture
def a_millisecond_a_pixel(monkeypatch):
    monkeypatch.setattr(sizes, "_latency", lambda _, record, __: record.preprocessing.size)


@pytest.mark.parametrize(
    ("labels", "concepts", "chosen"),
    [
        ((0.9, 0.895, 0.8), (0.9, 0.9, 0.9), 168),
        ((0.9, 0.9, 0.9), (0.9, 0.8, 0.8), 224),
        ((0.8, 0.8, 0.9), (1, 1, 0), 112),
    ],
)
def test_the_quickest_size_wins_unless_it_costs_labels_or_concepts(labels, concepts, chosen):
    swept = [
        SizeStanding(size=size, backbone=None, latency_ms=size, device="", within_budget=True, scores=scores)
        for size, label, concept in zip((224, 168, 112), labels, concepts, strict=True)
        for scores in [{"label_accuracy": label, "concept_accuracy": concept}]
    ]
    assert sizes.best_size(swept, Selection()).size == chosen


def test_a_budget_that_nothing_meets_is_refused(store, reported, a_millisecond_a_pixel):
    with pytest.raises(DCBMError, match=r"16 pixels take 16\.0 ms"):
        sizes.timed_sizes(store, AS_STORED, small_definition(backbone=reported.backbone, latency_budget_ms=10))


@pytest.mark.parametrize("address", ["port", 0, "127.0.0.1:70000"])
def test_a_bad_address_for_metrics_is_refused(address):
    with pytest.raises(DCBMError, match="HOST:PORT"), exported(address):
        pass


@pytest.mark.slow
@needs_prometheus
def test_a_sweep_weighs_the_sizes_within_its_budget_while_prometheus_follows(
    shared_ray, reported, tmp_path, monkeypatch, capsys, a_millisecond_a_pixel
):
    port, panels, save = free_port("127.0.0.1", 0), {}, api.save_result

    def look_before_saving(*given):
        with prometheus(tmp_path, f"127.0.0.1:{port}", "", job="dcbm-sweep") as query:
            panels.update({title: query(expression) for title, expression in panel_queries("sweeps")})
        return save(*given)

    monkeypatch.setattr(api, "save_result", look_before_saving)
    options = {"config": small_sweep(trials=2), "backbone": reported.backbone, "workspace": reported.path}
    result = dcbm.sweep("tiny", name="sized", latency_budget_ms=25, metrics=port, **options)
    assert [(each.size, bool(each.scores)) for each in result.sizes] == [(32, False), (24, True), (16, True)]
    assert result.size == sizes.best_size(result.sizes[1:], Selection())
    assert dcbm.load(result.model, workspace=reported.path).backbone.preprocessing.size == result.size.size
    assert len(dcbm.list_models("sized", workspace=reported.path)[0].versions) == 1
    show_leaderboard(result)
    assert re.search(r"32 +32\.0 .*over the budget", capsys.readouterr().out)
    assert [float(each["value"][1]) for each in panels["Progress"]] == [1, 1]
    assert [
        title for title, found in panels.items() if not any(math.isfinite(float(x["value"][1])) for x in found)
    ] == []
