from types import SimpleNamespace

import pytest
import timm
import torch

from dcbm.backbones.backbone import Backbone, probe_pixels
from dcbm.backbones.from_timm import TimmNetwork
from dcbm.backbones.networks import Preprocessing
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.training.sharing import SharedBackbone


@pytest.mark.parametrize("architecture", ["test_efficientnet", "mobilenetv3_small_050", "regnetx_002", "test_resnet"])
@torch.no_grad()
def test_the_network_that_gpus_share_is_the_one_that_is_served(architecture, monkeypatch):
    """It stays on the CPU, where a layer that shares its statistics also works while there is one worker."""
    with seeded(0):
        network = TimmNetwork(timm.create_model(architecture, num_classes=0), {"architecture": architecture})
    backbone, pixels = Backbone("tiny", network, Preprocessing(32, (0.5,) * 3, (0.5,) * 3)), probe_pixels(32, 4)
    monkeypatch.setattr("dcbm.training.finetuning.load_backbone", lambda *_, **__: backbone)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    task = SimpleNamespace(store=None, backbone=None, dataset=SimpleNamespace(rows_of=lambda _: []))
    shared = SharedBackbone(task, TrainConfig(finetune="all"), torch.device("cuda")).backbone
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.modules())
    served = TimmNetwork.rebuild(network.config, shared.network.export())
    for training in (False, True):
        torch.testing.assert_close(shared.train(training)(pixels), served.train(training)(shared.normalise(pixels)))
