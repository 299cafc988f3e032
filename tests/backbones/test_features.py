import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image
from support.scans import tiff
from support.tiny import TinyWorkspace, picture, write_backbone

from dcbm.backbones import features
from dcbm.backbones.backbone import Backbone, load_backbone
from dcbm.backbones.features import FeatureShard, features_of
from dcbm.backbones.fetching import fetch_backbone
from dcbm.data.decoding import decode_image
from dcbm.data.images import put_image
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.store.blobs import put_blob
from dcbm.store.records import digest, write_record
from dcbm.training.finetuning import last_blocks


@pytest.fixture
def backbone(store, tmp_path):
    return fetch_backbone(store, write_backbone(tmp_path / "backbone"))


@pytest.fixture
def passes(backbone, monkeypatch):
    """The sizes of the batches that go through a backbone from here on."""
    sizes, forward = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, pixels: sizes.append(len(pixels)) or forward(self, pixels))
    return sizes


def stored_images(store, seeds):
    return [put_image(store, picture(seed=seed)) for seed in seeds]


def test_ten_new_images_cost_ten_passes(store, backbone, passes):
    old = features_of(store, backbone, stored_images(store, range(20)))
    passes.clear()
    new = features_of(store, backbone, stored_images(store, [*range(29, -1, -1), 25]))
    assert sum(passes) == 10
    assert np.array_equal(new[10:30], old[::-1])
    assert np.array_equal(new[4], new[30])


def test_an_interrupted_extraction_goes_on_where_it_stopped(store, backbone, passes):
    def interrupted(function, shards):
        yield function(next(iter(shards)))
        raise KeyboardInterrupt

    images = stored_images(store, range(100))
    with pytest.raises(KeyboardInterrupt):
        features_of(store, backbone, images, map=interrupted)
    features_of(store, backbone, images)
    assert sum(passes) == 100


def test_a_damaged_cache_is_extracted_again(store, backbone):
    images = stored_images(store, range(3))
    expected = features_of(store, backbone, images)
    next(store.root.glob("features/*/*/*.safetensors")).write_bytes(b"rubbish")
    assert np.array_equal(features_of(store, backbone, images), expected)


def test_another_decoders_cache_is_not_read(store, backbone, passes):
    images = stored_images(store, range(2))
    folder, old = f"features/{backbone.id}", np.full((2, backbone.width), 7, dtype=np.float32)
    blob = put_blob(store, folder, safetensors.numpy.save({"features": old}), ".safetensors")
    write_record(store, f"{folder}/{digest(images)}.json", FeatureShard(images=images, features=blob))
    assert not (features_of(store, backbone, images) == old).any()
    assert passes == [2]


def test_a_rendering_has_its_own_features(store, backbone):
    grey = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)
    deep, plain = (put_image(store, tiff(values)) for values in (grey.astype(np.uint16) * 16, grey))
    dark, expected = features_of(store, backbone, [deep, plain])
    (shown,) = features_of(store, backbone.with_rendering(Rendering((0, 255 * 16))), [deep])
    assert np.allclose(shown, expected, atol=1e-5)
    assert not np.allclose(dark, expected, atol=1e-2)


def test_other_preprocessing_is_another_backbone_and_another_folder_is_not(store, backbone, tmp_path):
    copy = shutil.copytree(tmp_path / "backbone", tmp_path / "copy")
    assert fetch_backbone(store, str(copy)).id == backbone.id
    config = json.loads((copy / "config.json").read_text())
    config["pretrained_cfg"]["mean"] = [0, 0, 0]
    (copy / "config.json").write_text(json.dumps(config))
    assert fetch_backbone(store, str(copy)).id != backbone.id


def test_bfloat16_is_dropped_when_it_disagrees(store, backbone, monkeypatch):
    monkeypatch.setattr(features, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(features, "_MAX_ROUNDING_ERROR", 0)
    network, images = load_backbone(store, backbone), stored_images(store, range(20))
    assert features.Extractor(network, True)(store, images).equal(features.Extractor(network, False)(store, images))


def test_a_folder_without_a_model_is_named(store, tmp_path):
    with pytest.raises(DCBMError, match="Cannot load the backbone"):
        fetch_backbone(store, str(tmp_path))
    assert not store.root.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width", "blocks"), [("facebook/dinov2-small", 1920, 12), ("timm/resnet18.a1_in1k", 512, 8)]
)
def test_a_pretrained_backbone_tells_pictures_apart_and_needs_its_hub_once(store, name, width, blocks, monkeypatch):
    record = fetch_backbone(store, name)
    monkeypatch.delattr("dcbm.backbones.fetching._download")
    assert fetch_backbone(store, name) == record
    files = [picture("red", bar=True), picture("red", bar=True, seed=1), picture("blue", dot=True)]
    first, alike, unlike = torch.from_numpy(features_of(store, record, [put_image(store, file) for file in files]))
    assert len(first) == width
    assert (first - alike).norm() < (first - unlike).norm() / 2
    network = load_backbone(store, record)
    assert torch.allclose(network(network.prepare(decode_image(files[0]))[None])[0], first, atol=1e-3)
    with pytest.raises(DCBMError, match=f"has {blocks} blocks"):
        last_blocks(network, 99)


@pytest.mark.slow
def test_inception_comes_from_torchvision_with_a_centre_crop(store, tmp_path, monkeypatch):
    from torchvision import models

    # Random weights where torchvision looks first, so that the test downloads nothing.
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = tmp_path / "hub" / "checkpoints" / models.Inception_V3_Weights.DEFAULT.url.rpartition("/")[2]
    file.parent.mkdir(parents=True)
    torch.save(models.inception_v3(init_weights=False).state_dict(), file)
    record = fetch_backbone(store, "torchvision/inception_v3")
    network = load_backbone(store, record).train()
    framed = Image.new("RGB", (400, 400), "white")
    framed.paste("black", (15, 15, 385, 385))
    pixels = network.prepare(framed)
    assert (pixels.shape, pixels.max()) == ((299, 299, 3), 0)
    assert network(torch.stack([pixels, pixels])).shape == (2, 2048)


@pytest.mark.slow
def test_an_unreachable_hub_is_a_clear_error_and_stores_nothing(tmp_path):
    workspace = TinyWorkspace(tmp_path)
    before = sorted(file.key for file in workspace.store.files())
    impatient = "import time; time.sleep = lambda _: None; import dcbm.__main__"  # the hub's client retries for 23 s
    command = [sys.executable, "-c", impatient, "train", "tiny", "--workspace", workspace.path]
    environment = os.environ | {"HF_ENDPOINT": "http://127.0.0.1:9", "HF_HOME": str(tmp_path / "empty")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "Cannot load the backbone 'facebook/dinov2-small'" in done.stderr
    assert "Traceback" not in done.stderr
    assert sorted(file.key for file in workspace.store.files()) == before
