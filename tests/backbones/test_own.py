import pytest
import timm
import torch
from support.command import dcbm_command
from support.tiny import QUICK, picture, store_dataset
from torch import nn

import dcbm
from dcbm.backbones.backbone import load_backbone, probe_pixels
from dcbm.backbones.fetching import fetch_backbone
from dcbm.backbones.from_module import ModuleNetwork
from dcbm.errors import DCBMError


class Encoder(nn.Module):
    def __init__(self, finish=lambda features: features):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 5, 2), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout())
        self.finish = finish

    def forward(self, images):
        maps = 2 * self.layers(images)
        maps[:, 0] += torch.ones(maps.shape[-1])
        with torch.no_grad():
            peaks = maps.clamp(max=torch.inf).flatten(2).max(2).values
        return self.finish(torch.cat([maps.view(images.shape[0], 8, -1).mean(2), peaks], 1))


@pytest.mark.parametrize(
    "build", [Encoder, lambda: timm.create_model("test_vit", img_size=32, depth=1, num_classes=0)], ids=["own", "timm"]
)
def test_a_module_gives_its_features_for_any_number_of_rows(build, store):
    module = build()
    name = dcbm.add_backbone(module, size=32, workspace=store.root)
    assert module.training
    assert dcbm.add_backbone(module, size=32, workspace=store.root) == name
    assert {file.suffix for file in store.root.rglob("[!.]*") if file.is_file()} == {".json", ".safetensors"}
    backbone = load_backbone(store, fetch_backbone(store, name))
    for pixels in (probe_pixels(32, 1), probe_pixels(32, 7)):
        torch.testing.assert_close(backbone(pixels), module.eval()(backbone.normalise(pixels)))


def test_a_module_trains_fine_tunes_and_answers_by_name(store):
    store_dataset(store, rows=80)
    torch.manual_seed(0)
    dcbm.train("tiny", backbone=Encoder(), workspace=store.root, **QUICK)
    assert dcbm.load("tiny@1", workspace=store.root).predict(picture("blue")).label == "blue"
    dcbm.add_backbone(Encoder(), name="mine", size=32, workspace=store.root)
    tuning = "train", "tiny", "--backbone", "mine", "--finetune", "all", "--epochs", 1, "--workspace", store.root
    assert dcbm_command(*tuning).code == 0
    manifest = dcbm.load("tiny@2", workspace=store.root).bundle.manifest
    assert manifest.backbone.weights != manifest.base_backbone.weights
    with pytest.raises(DCBMError, match="belongs to another backbone"):
        dcbm.add_backbone(Encoder(), name="mine", size=32, workspace=store.root)


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (lambda features: features + torch.rand_like(features), "other features each time"),
        (lambda features: {"features": features}, "returns a dict"),
        (lambda features: features[:, :, None], r"shape \[2, 16, 1\]"),
        (lambda features: features if features.sum() > 0 else -features, "torch.export must be able to trace it"),
    ],
)
def test_an_unfit_module_is_refused(finish, message, store):
    with pytest.raises(DCBMError, match=message):
        dcbm.add_backbone(Encoder(finish), size=32, workspace=store.root)
    assert not store.root.exists()


@pytest.mark.parametrize("operation", ["aten.from_file.default", "print", "aten.add.__class__"])
def test_a_stored_module_can_call_only_tensor_operations(operation):
    with pytest.raises(DCBMError, match="not one of the tensor operations"):
        ModuleNetwork(nn.Module(), {"steps": [{"op": operation, "args": [], "kwargs": {}, "reads": []}], "result": 0})
