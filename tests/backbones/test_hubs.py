"""Tiny checkpoints of the real classes, against the features that their own libraries give."""

import json

import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf

from dcbm.backbones.backbone import load_backbone, probe_pixels
from dcbm.backbones.fetching import fetch_backbone, name_key
from dcbm.backbones.from_timm import TimmNetwork
from dcbm.errors import DCBMError
from dcbm.store.records import write_record

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
TEXT = TOWER | {"vocab_size": 8, "num_key_value_heads": 1, "head_dim": 8}
TINY_VIT = {"embed_dim": 16, "depth": 2, "num_heads": 2}


def tokens(network, images, registers=0, norm="layernorm", **arguments):
    outputs = network(images, output_hidden_states=True, **arguments)
    classes = [getattr(network, norm)(layer[:, 0]) for layer in outputs.hidden_states[1:]]
    return torch.cat([*classes, outputs.last_hidden_state[:, 1 + registers :].mean(1)], 1)


def unmasked(model, images):
    model.vit.embeddings.config.mask_ratio = 0.0
    return tokens(model.vit, images)


MODELS = {
    "gemma3": (
        lambda: hf.Gemma3ForConditionalGeneration(
            hf.Gemma3Config(text_config=TEXT, vision_config=VISION | {"vision_use_head": False}, mm_tokens_per_image=4)
        ),
        lambda model, images: model.model.vision_tower(images).last_hidden_state.mean(1),
    ),
    "llava": (
        lambda: hf.LlavaForConditionalGeneration(hf.LlavaConfig(text_config=TEXT, vision_config=VISION)),
        lambda model, images: model.model.vision_tower(images).pooler_output,
    ),
    "mae": (
        lambda: hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**VISION, decoder_hidden_size=16, decoder_num_hidden_layers=1)),
        unmasked,
    ),
    "ijepa": (
        lambda: hf.IJepaModel(hf.IJepaConfig(**VISION)),
        lambda model, images: model(images).last_hidden_state.mean(1),
    ),
    "segformer": (
        lambda: hf.SegformerForImageClassification(hf.SegformerConfig(hidden_sizes=[8, 8, 10, 16], depths=[1] * 4)),
        lambda model, images: model.segformer(images).last_hidden_state.mean((2, 3)),
    ),
    "dinov3": (
        lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VISION, num_register_tokens=2)),
        lambda model, images: tokens(model, images, registers=2, norm="norm"),
    ),
    "vit without a pooler": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)),
        lambda model, images: tokens(model.vit, images),
    ),
}


@torch.no_grad()
def shaken(model):
    """So that no weight equals the one that a fresh network starts with."""
    torch.manual_seed(1)
    for weight in model.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    return model.eval()


def save_transformers(kind, folder):
    model = shaken(MODELS[kind][0]())
    model.save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return model


def save_timm(folder, stated, unstated=()):
    """As a publisher other than timm does: with its own tag and size."""
    model = shaken(timm.create_model("vit_tiny_patch16_224", img_size=32, **TINY_VIT, **stated, **dict(unstated)))
    save_for_hf(model, folder, safe_serialization=True)
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= {"tag": "slides_100k", "input_size": [3, 32, 32], "custom_load": False}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": TINY_VIT | stated}))
    return model


def edit_weights(folder, edit):
    file = folder / "model.safetensors"
    safetensors.torch.save_file(edit(safetensors.torch.load(file.read_bytes())), file, {"format": "pt"})


@torch.no_grad()
def assert_gives(store, name, expected, size=32):
    backbone, pixels = load_backbone(store, fetch_backbone(store, str(name))), probe_pixels(size, rows=3)
    assert backbone.preprocessing.size == size
    assert backbone(pixels).equal(backbone(pixels))
    torch.testing.assert_close(backbone(pixels), expected(backbone.normalise(pixels)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", MODELS)
def test_a_transformers_checkpoint_gives_its_own_features(kind, store, tmp_path):
    model = save_transformers(kind, tmp_path / "model")
    assert_gives(store, tmp_path / "model", lambda images: MODELS[kind][1](model, images))


SIDES = {"size": {"height": 32, "width": 32}, "do_center_crop": False}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.4785, 0.4733, 0.4743]}


def mobilevit():
    return hf.MobileViTModel(hf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, num_attention_heads=2))


def efficientnet():
    return hf.EfficientNetModel(hf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128))


def save_with_processor(folder, model, processor):
    """Normalised afresh, or the features of so deep a random network would not depend on the image."""
    model = shaken(model)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.ones_(layer.weight)
    with torch.no_grad():
        model.train()(torch.rand(16, 3, 32, 32))
    model.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("network", "processor"),
    [
        (mobilevit, lambda: hf.MobileViTImageProcessor(**SIDES)),
        (efficientnet, lambda: hf.EfficientNetImageProcessor(**SIDES, **IMAGENET)),
        (efficientnet, lambda: hf.EfficientNetImageProcessor(**SIDES, rescale_offset=True, rescale_factor=1 / 127.5)),
    ],
    ids=["blue first", "divided twice", "offset"],
)
@torch.no_grad()
def test_features_are_those_behind_the_models_own_processor(network, processor, store, tmp_path):
    model, pixels = save_with_processor(tmp_path / "model", network(), processor()), probe_pixels(32)
    images = [Image.fromarray(each.numpy()) for each in pixels]
    expected = model(**processor()(images, return_tensors="pt")).pooler_output
    assert (expected[0] - expected[1]).abs().max() > 0.1 * expected.abs().max()
    given = load_backbone(store, fetch_backbone(store, str(tmp_path / "model")))(pixels)
    torch.testing.assert_close(given, expected, atol=0.01 * float(expected.abs().max()), rtol=0)


def test_a_processor_that_does_what_it_states_leaves_the_record_as_it_was(store, tmp_path):
    save_transformers("ijepa", tmp_path / "model")
    hf.ViTImageProcessor(**SIDES, image_mean=[0.48145466] * 3).save_pretrained(tmp_path / "model")
    record = fetch_backbone(store, str(tmp_path / "model"))
    assert (record.preprocessing.mean, record.config["dcbm"]) == ((0.48145466,) * 3, {"pooling": "mean"})


def test_a_processor_that_cannot_be_matched_is_refused(store, tmp_path, monkeypatch):
    save_transformers("ijepa", tmp_path / "model")
    monkeypatch.setattr(hf.ViTImageProcessor, "rescale_and_normalize", lambda _, images, *__: (images / 255) ** 2)
    with pytest.raises(DCBMError, match="its image processor does more"):
        fetch_backbone(store, str(tmp_path / "model"))


def test_a_name_that_was_stored_with_the_wrong_colours_is_fetched_again(store, tmp_path, monkeypatch):
    save_with_processor(tmp_path / "model", mobilevit(), hf.MobileViTImageProcessor(**SIDES))
    right = fetch_backbone(store, str(tmp_path / "model"))
    write_record(store, name_key("apple/small"), right.model_copy(update={"config": right.config | {"dcbm": {}}}))
    monkeypatch.setattr("dcbm.backbones.fetching._download", lambda *_: right)
    assert fetch_backbone(store, "apple/small").id == right.id


def test_a_timm_repository_of_another_publisher_loads_by_name_with_its_arguments(store, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--lab--slides"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    model = save_timm(repository / "snapshots" / ("0" * 40), {"act_layer": "silu"}, {"init_values": 1e-5})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_gives(store, "lab/slides", lambda images: model.forward_features(images)[:, 0])


def test_the_input_size_can_be_chosen(store, tmp_path):
    vit = save_transformers("vit without a pooler", tmp_path / "hf").vit
    assert_gives(store, f"{tmp_path}/hf@48px", lambda images: tokens(vit, images, interpolate_pos_encoding=True), 48)
    model = save_timm(tmp_path / "timm", {})
    model.set_input_size(48)
    assert_gives(store, f"{tmp_path}/timm@48", lambda images: model.forward_features(images)[:, 0], 48)
    with pytest.raises(DCBMError, match="from 16 to 1024 pixels, not 5000"):
        fetch_backbone(store, f"{tmp_path}/timm@5000px")


@pytest.mark.parametrize(
    ("save", "lost"),
    [(lambda folder: save_timm(folder, {}), "norm1.bias"), (lambda folder: save_transformers("llava", folder), "fc2")],
)
def test_missing_weights_are_refused(save, lost, store, tmp_path):
    save(tmp_path / "model")
    edit_weights(tmp_path / "model", lambda state: {key: value for key, value in state.items() if lost not in key})
    with pytest.raises(DCBMError, match=f"lacks .*{lost}.*would be random"):
        fetch_backbone(store, str(tmp_path / "model"))
    assert not store.root.exists()


def test_weights_that_the_network_has_no_place_for_are_refused(store, tmp_path):
    save_timm(tmp_path / "model", {}, {"qk_norm": True})
    with pytest.raises(DCBMError, match=r"no place for 8 weights.*q_norm"):
        fetch_backbone(store, str(tmp_path / "model"))


def test_a_backbone_that_is_rebuilt_wrongly_is_refused(store, tmp_path, monkeypatch):
    save_timm(tmp_path / "model", {"act_layer": "silu"})
    rebuild = TimmNetwork.rebuild

    def forgetful(config, weights):
        return rebuild(config | {"model_args": config.get("model_args", {}) | {"act_layer": "gelu"}}, weights)

    monkeypatch.setattr(TimmNetwork, "rebuild", staticmethod(forgetful))
    with pytest.raises(DCBMError, match="other features than the original"):
        fetch_backbone(store, str(tmp_path / "model"))
