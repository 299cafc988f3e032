from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from support.tiny import TinyWorkspace, picture

import dcbm
from dcbm.backbones import features
from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.from_timm import TimmNetwork
from dcbm.backbones.reading import ReadNetwork, offered_reading
from dcbm.data.holdout import fold_splits
from dcbm.method.core.config import TrainConfig
from dcbm.training import encoders
from dcbm.training.tasks import prepare_task

NETWORKS = {
    "vit": (lambda: timm.create_model("test_vit", num_classes=0, img_size=64), 6, 25),
    "convnext": (lambda: timm.create_model("test_convnext", num_classes=0), 4, 21),
    "efficientnet": (lambda: timm.create_model("test_efficientnet", num_classes=0), 5, 21),
    "torchvision": (torchvision.models.resnet18, 8, 21),
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("reading"))


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_one_pass_gives_every_block_and_stops_after_the_last_that_is_read(name):
    build, stages, blocks = NETWORKS[name]
    network, images = TimmNetwork(build().eval(), {}), torch.randn(2, 3, 64, 64)
    offered = offered_reading(network, images)
    assert (offered.stages, len(offered.offered)) == (stages, blocks)
    every = ReadNetwork(network, offered)(images)
    assert every.shape == (2, offered.width)
    assert torch.equal(every[:, -offered.offered[-1].width :], network(images))

    early, ended = replace(offered, members=((1,), (0, 1))), []
    network.register_forward_hook(lambda *_: ended.append(True))
    assert torch.equal(ReadNetwork(network, early)(images), every[:, early.columns])
    assert not ended


def test_a_member_chooses_without_the_rows_that_judge_it(workspace, monkeypatch):
    seen, choose = [], encoders.choose_blocks
    monkeypatch.setattr(encoders, "choose_blocks", lambda *given: seen.append(given[3]) or choose(*given))
    task = prepare_task(workspace.store, "tiny", workspace.backbone)
    subjects = encoders.together(task.dataset)
    folds = [set(subjects[splits == "train"].tolist()) for splits in fold_splits(task.dataset, 5, seed=0)]
    assert [set(own.tolist()) for own in seen] == folds


def test_a_member_is_blind_to_the_blocks_that_only_others_chose(workspace, monkeypatch):
    picks, choose = iter([[0], [0, 3], [3], [0], [7]]), encoders.choose_blocks
    monkeypatch.setattr(encoders, "choose_blocks", lambda *given: choose(*given)._replace(blocks=next(picks)))
    predictor = dcbm.load(workspace.train_default(), workspace=workspace.path)
    backbone, first = predictor.bundle.manifest.backbone, predictor.bundle.model.members[0]
    assert backbone.reading.chosen == [0, 3, 7]
    own = predictor.extract([predictor.prepare(picture())])
    changed = own + (torch.arange(backbone.width) >= backbone.reading.blocks[0].width)
    assert torch.equal(first.see(own)[0], first.see(changed)[0])


@pytest.mark.parametrize("megabytes", ["256", "0.001"])
def test_chosen_blocks_come_from_the_cache_of_all_as_they_are_served(workspace, monkeypatch, megabytes):
    whole = prepare_task(workspace.store, "tiny", workspace.backbone, config=TrainConfig(reading="all")).backbone
    monkeypatch.setenv("DCBM_FEATURES_IN_MEMORY_MB", megabytes)
    monkeypatch.setattr(features, "_extract_shard", None)
    some, images = whole.with_reading(replace(whole.reading, members=((2, 6),))), workspace.dataset.images[:20]
    cached = features.feature_source(workspace.store, some, images)[np.arange(20)]
    served = features.Extractor(load_backbone(workspace.store, some), False)(workspace.store, images)
    np.testing.assert_allclose(cached, served, atol=1e-4)


def test_of_many_images_only_the_chosen_blocks_are_cached(workspace, monkeypatch):
    monkeypatch.setattr(encoders, "_MAX_WHOLLY_CACHED", 100)
    monkeypatch.setattr(encoders, "_MAX_CHOOSING_ROWS", 60)
    monkeypatch.setattr(encoders, "_MAX_WIDTH_FOR_MANY", 100)
    task = prepare_task(workspace.store, "tiny", f"{workspace.backbone}@40px", config=TrainConfig(cross_fit=0))
    reading = task.backbone.reading
    assert sum(reading.offered[position].width for position in reading.chosen) <= 100
    assert len(features.uncached(workspace.store, task.backbone.with_all_blocks(), task.dataset.images)) == 180
