from dataclasses import replace

import pytest
import torch
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

from dcbm.backbones.backbone import load_backbone, probe_pixels
from dcbm.backbones.dinov2 import FrozenDinov2
from dcbm.backbones.fetching import fetch_backbone, offering_blocks
from dcbm.method.core.devices import seeded


def stored(store, folder, size="", **config):
    with seeded(0):
        shape = {"hidden_size": 24, "num_hidden_layers": 5, "num_attention_heads": 3, "image_size": 56, "patch_size": 7}
        model = Dinov2Model(Dinov2Config(**shape, **config))
        for weight in model.parameters():
            weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    BitImageProcessor(crop_size={"height": 56, "width": 56}).save_pretrained(folder)
    return fetch_backbone(store, f"{folder}{size}")


@pytest.mark.parametrize("size", ["", "@28px", "@72px"])
def test_it_gives_the_features_of_the_library_also_in_half_precision(store, tmp_path, size):
    record = stored(store, tmp_path / "model", size)
    quick, pixels = load_backbone(store, record), probe_pixels(record.preprocessing.size, 3)
    expected = load_backbone(store, record, as_published=True).frozen(pixels, torch.float32)
    assert isinstance(quick.network, FrozenDinov2)
    assert 1e-4 < (quick.frozen(pixels, torch.bfloat16) - expected).abs().max() < 0.2
    torch.testing.assert_close(quick.frozen(pixels, torch.float32), expected, atol=2e-5, rtol=0)


def test_another_layout_is_left_to_the_library(store, tmp_path):
    record = stored(store, tmp_path / "model", use_swiglu_ffn=True)
    assert not isinstance(load_backbone(store, record).network, FrozenDinov2)


def test_it_has_the_blocks_of_the_library(store, tmp_path):
    record = offering_blocks(store, stored(store, tmp_path / "model"))
    quick, published = (load_backbone(store, record, as_published=own) for own in (False, True))
    pixels = probe_pixels(quick.size)
    torch.testing.assert_close(*(own.frozen(pixels, torch.float32) for own in (quick, published)), atol=1e-4, rtol=0)
    some = replace(record.reading, members=((1, 4), (24,)))
    assert some.in_words() == "the mean and centre of stage 2 of its 5; its usual output"
