"""The race of backbones and input sizes under a latency budget, and a sweep's metrics."""

import math
import re
from dataclasses import replace

import pytest
import torch
from support.command import dcbm_command
from support.prometheus import needs_prometheus, panel_queries, prometheus
from support.sweeps import small_definition, small_sweep

import dcbm
from dcbm.api import sweep as api
from dcbm.backbones.features import uncached
from dcbm.cli.sweep import show_leaderboard
from dcbm.errors import DCBMError
from dcbm.serve.network import free_port
from dcbm.training import encoders as readings
from dcbm.tune import driver, encoders
from dcbm.tune.encoders import Race, run_heats, sample_sizes
from dcbm.tune.metrics import exported
from dcbm.tune.records import EncoderStanding, read_result


class Blind(torch.nn.Module):
    """Sees only the top left pixel, which shows the colour, and neither the bar nor the dot."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def forward(self, images):
        return self.layer(images[:, :, 0, 0])


@pytest.fixture
def a_millisecond_a_pixel(monkeypatch):
    monkeypatch.setattr(encoders, "_latency", lambda _, record, __: record.preprocessing.size)


def heats(means, seed=0):
    """Encoders with these mean errors, the quickest first, after a race on up to 1,000 rows."""
    random = torch.Generator().manual_seed(seed)
    errors = torch.rand(1000, generator=random) - 0.5 + 0.25 * torch.randn(len(means), 1000, generator=random)
    field = [
        EncoderStanding(backbone=f"net{place}", size=16, latency_ms=place, device="", within_budget=True)
        for place in range(len(means))
    ]
    run_heats(
        field,
        sample_sizes(1000, 2),
        lambda each, rows: (errors + torch.tensor(means)[:, None])[field.index(each), :rows],
        0.01,
    )
    return field


def test_samples_double_and_hold_several_rows_of_each_class():
    assert [sample_sizes(*case) for case in [(1000, 2), (300, 2), (1000, 100)]] == [
        [256, 512, 1000],
        [300],
        [400, 1000],
    ]


def test_a_clear_loser_is_dropped_after_the_first_sample_and_told_why():
    poor, best, slow = heats([0.9, 0.5, 0.7])
    assert [(each.won, each.rows) for each in (poor, best, slow)] == [(False, 256), (True, 256), (False, 256)]
    assert poor.verdict == slow.verdict == "On 256 images it erred clearly more than net1 at 16 px."
    assert best.verdict == "On 256 images it erred least."


@pytest.mark.parametrize(("means", "winner", "least_share"), [([0.5, 0.5], 0, 0.75), ([0.54, 0.5, 0.54], 1, 0.95)])
def test_of_equals_the_quickest_usually_wins_and_a_small_real_lead_is_found(means, winner, least_share):
    races = [heats(means, seed) for seed in range(100)]
    assert all(sum(each.won for each in field) == 1 and all(each.verdict for each in field) for field in races)
    assert sum(field[winner].won for field in races) >= 100 * least_share


def test_a_budget_that_nothing_meets_is_refused(store, reported, a_millisecond_a_pixel):
    with pytest.raises(DCBMError, match=r"at 16 px takes 16\.0 ms"):
        Race(store, reported.dataset, small_definition(backbone=reported.backbone, latency_budget_ms=10))


def test_a_comparison_takes_one_backbone(store):
    with pytest.raises(DCBMError, match="Give one here"):
        driver.prepare_on_cluster(store, "tiny", small_definition(backbone=["one", "two"]))


def test_a_second_look_that_would_break_the_budget_is_left_out(
    tiny_with_features, tiny_copy, monkeypatch, a_millisecond_a_pixel
):
    task, asked = replace(tiny_with_features.task, store=tiny_copy), []
    monkeypatch.setattr(driver, "_on_cluster", lambda *_: map)
    monkeypatch.setattr(driver, "prepare_task", lambda *_, config, map: asked.append(config.second_look) or task)
    monkeypatch.setattr(type(task.backbone), "looks", property(lambda _: 2))
    for budget, passes in [(64, 1), (63, 2)]:
        definition = small_definition(backbone=tiny_with_features.backbone, sizes=[32], latency_budget_ms=budget)
        asked.clear()
        sweep = driver.prepare_sweep(tiny_copy, "tiny", definition, Race(tiny_copy, task.dataset, definition), None)
        assert len(asked) == passes
    assert (asked[1], sweep.definition.train["second_look"], sweep.definition.trials) == (False, False, 3)


@pytest.mark.slow
def test_only_the_winner_is_extracted_whole_and_a_rerun_keeps_the_verdicts(
    shared_ray, tiny_with_features, tiny_copy, monkeypatch, a_millisecond_a_pixel
):
    monkeypatch.setattr(encoders, "_FIRST_SAMPLE", 64)
    dcbm.add_backbone(Blind(), name="blind", size=16, workspace=tiny_copy.uri)
    command = ["sweep", "tiny", "--backbone", "blind", "--backbone", tiny_with_features.backbone, "--trials", "2"]
    command += ["--epochs", "2", "--setting", "hidden_dim=0", "--workspace", tiny_copy.uri]
    printed = dcbm_command(*command).out
    assert "The encoder is backbone at 32 px. On 64 images it erred least." in printed
    assert "blind at 16 px was dropped. On 64 images it erred clearly more than backbone at 32 px." in printed
    assert "The model reads" in printed
    assert "Against trial 1, the search gained" in printed
    blind = readings.offering_blocks(
        tiny_copy, encoders.backbone_for(tiny_copy, "blind", tiny_with_features.dataset.rendering)
    )
    assert len(uncached(tiny_copy, blind, tiny_with_features.dataset.images)) == 240 - 64

    (sweep,) = tiny_copy.children("sweeps")
    result = read_result(tiny_copy, sweep)
    monkeypatch.setattr(encoders, "_latency", None)
    monkeypatch.setattr(encoders, "left_out_errors", None)
    assert dcbm_command(*command).out == printed
    assert read_result(tiny_copy, sweep) == result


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
    assert [(each.size, bool(each.rows)) for each in result.encoders] == [(32, False), (24, True), (16, True)]
    assert dcbm.load(result.model, workspace=reported.path).backbone.preprocessing.size == result.encoder.size
    assert len(dcbm.list_models("sized", workspace=reported.path)[0].versions) == 1
    show_leaderboard(result)
    assert re.search(r"at 32 px was dropped. It is over the budget of 25 ms", capsys.readouterr().out)
    assert [float(each["value"][1]) for each in panels["Progress"]] == [1]
    assert [
        title for title, found in panels.items() if not any(math.isfinite(float(x["value"][1])) for x in found)
    ] == []
