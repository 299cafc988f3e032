"""A model whose members chose blocks of the backbone gives the answers that were scored, wherever it runs."""

import numpy as np
import pytest
import torch
from support.service import force_release, local_service
from support.tiny import SMALL
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

import dcbm
from dcbm.data.images import read_image
from dcbm.method.core.devices import seeded
from dcbm.models.samples import rows_for
from dcbm.training import encoders


def write_dinov2(folder):
    """The service runs dcbm's own layers for it, and ONNX has those of its library."""
    with seeded(0):
        config = Dinov2Config(hidden_size=24, num_hidden_layers=4, num_attention_heads=3, image_size=28, patch_size=7)
        Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor(crop_size={"height": 28, "width": 28}).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_the_service_an_archive_and_onnx_give_the_scored_answers(kind, workspace, store, tmp_path, monkeypatch):
    picks, choose = iter([[0], [1, 8], [2, 3], [4, 5], [7]]), encoders.choose_blocks
    monkeypatch.setattr(encoders, "choose_blocks", lambda *given: choose(*given)._replace(blocks=next(picks)))
    backbone = workspace.backbone if kind == "resnet" else write_dinov2(tmp_path / "dinov2")
    model = dcbm.train("tiny", name=kind, backbone=backbone, workspace=workspace.path, **SMALL).model
    predictor, rows = dcbm.load(model, workspace=workspace.path), workspace.dataset.rows_of("test")[:12]
    manifest = predictor.bundle.manifest
    reading = manifest.backbone.reading
    assert all(0 < block.stage < reading.stages for block in reading.blocks), "its pass ends early"
    cached = rows_for(workspace.store, manifest, workspace.dataset, rows).features
    scored = predictor.bundle.model.predict(cached).logits.softmax(1).numpy()
    images = [read_image(workspace.store, workspace.dataset.images[row]) for row in rows]

    dcbm.import_model(dcbm.export_model(model, tmp_path / "m.zip", workspace=workspace.path).path, workspace=store.root)
    for path in (workspace.path, store.root):
        force_release(path, kind, 1)
        with local_service(path) as url, dcbm.Client(url, kind) as client:
            answers = [client.predict(image) for image in images]
        served = [[answer.probabilities[name] for name in manifest.classes] for answer in answers]
        np.testing.assert_allclose(served, scored, atol=1e-3)

    dcbm.export_model(model, tmp_path / "m.onnx", workspace=workspace.path)
    import onnxruntime  # the export has turned its telemetry off

    pixels = torch.stack([predictor.prepare(image) for image in images]).numpy()
    feed = {"pixels": pixels, "corrections": np.full((len(rows), len(manifest.concepts)), -1, np.int8)}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(exported, scored, atol=1e-3)
