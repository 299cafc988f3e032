import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.command import dcbm_command
from support.manual import ROOT, blocks
from support.tiny import COLOURS, picture

import dcbm
from dcbm.export.graph import Graph

TOLD = [{}, {"colour": "red", "bar": True}, {"colour=green": False, "dot": False}]

# What someone who has only the file would write.
ALONE = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["torch"] = sys.modules["dcbm"] = None
import numpy as np, onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1])
about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
names, size = [concept["name"] for concept in about["concepts"]], about["preprocessing"]["size"]
pixels = np.stack([Image.open(path).resize((size, size), Image.BICUBIC) for path in sys.argv[3:]])
answers = []
for told in json.loads(sys.argv[2]):
    corrections = np.full((len(pixels), len(names)), -1, np.int8)
    for name, value in told.items():
        corrections[:, names.index(name if name in names else f"{name}={value}")] = bool(value)
    feed = {"pixels": pixels, "corrections": corrections}
    values = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    answers.append({each.name: value.tolist() for each, value in zip(session.get_outputs(), values)})
print(json.dumps([about["classes"], about["attributes"], answers]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"error_level": 0.1, "min_recall": {"red barred": 0.95}},
        {"head": "logits", "decoupler": "min-max"},
        {"method": "standard"},
    ],
    ids=["values", "logits", "no concepts"],
)
def test_onnx_runtime_alone_gives_the_models_answers(settings, workspace, tmp_path):
    model = workspace.train_default(**settings)
    predictor = dcbm.load(model, workspace=workspace.path)
    files = [tmp_path / f"{number}.png" for number in range(6)]
    for number, file in enumerate(files):
        file.write_bytes(picture(list(COLOURS)[number % 3], bar=number > 2, seed=1000 + number))
    exported = dcbm_command("export", model, tmp_path / "model.onnx", "--workspace", workspace.path, "--json").json
    assert exported["largest_difference"] < 1e-3
    data = (tmp_path / "model.onnx").read_bytes()
    assert str(ROOT).encode() not in data
    assert predictor.bundle.model.familiarity.remembered[0].numpy().tobytes() not in data

    told = TOLD if predictor.concepts else [{}]
    command = [sys.executable, "-c", ALONE, tmp_path / "model.onnx", json.dumps(told), *files]
    classes, attributes, answers = json.loads(subprocess.check_output(command))
    assert ("confirmation" in answers[0]) == ("error_level" in settings)
    for corrections, given in zip(told, answers, strict=True):
        expected = [predictor.intervene(file, corrections) for file in files]
        assert [classes[label] for label in given["label"]] == [each.label for each in expected]
        probabilities = [[each.probabilities[name] for name in classes] for each in expected]
        assert np.allclose(given["probabilities"], probabilities, atol=1e-4)
        if predictor.concepts:
            assert given["concepts"] == [[concept.present for concept in each.concepts] for each in expected]
        for row, each in enumerate(expected):
            if predictor.concepts and not each.unfamiliar:
                assert given["explained"][row] == each.explained
            if each.confirmation is not None:
                assert given["confirmation"][row] == pytest.approx(each.confirmation)
                assert [*attributes, None][given["hangs_on"][row]] == each.hangs_on
            if "error_level" in settings and not each.unfamiliar:
                assert set(np.array(classes)[given["candidates"][row]]) == set(each.candidates)


@pytest.mark.slow
def test_a_file_that_differs_from_the_model_is_not_written(workspace, tmp_path, monkeypatch):
    import torch

    forward = Graph.forward
    monkeypatch.setattr(
        Graph, "forward", lambda self, pixels: forward(self, pixels // 2 if torch.compiler.is_exporting() else pixels)
    )
    model = workspace.train(method="standard")
    (tmp_path / "model.onnx").write_text("an earlier export")
    with pytest.raises(dcbm.DCBMError, match="differs from the model's"):
        dcbm.export_model(model, tmp_path / "model.onnx", workspace=workspace.path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["an earlier export"]


def test_a_missing_extra_gives_the_line_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = dcbm_command("export", "tiny", tmp_path / "model.onnx", "--workspace", tmp_path)
    assert outcome.code == 2
    assert "pip install '.[onnx]'" in outcome.err


@pytest.mark.slow
def test_the_manuals_example_gives_the_models_own_pixels_without_dcbm(workspace, tmp_path):
    model = workspace.train_default(hidden_dim=0)
    dcbm.export_model(model, tmp_path / "lesions.onnx", workspace=workspace.path)
    (tmp_path / "photo.jpg").write_bytes(picture("blue"))
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 56, 4), dtype=np.uint8))
    turned, large = Image.Exif(), noise.convert("RGB").resize((2301, 2051), Image.NEAREST)
    turned[274] = 6
    files = {
        "cut-out.png": (noise, {}),
        "palette.png": (noise.convert("RGB").quantize(4), {"transparency": 0}),
        "turned.webp": (noise, {"exif": turned}),
        "print.jpg": (noise.convert("CMYK"), {}),
        "large.jpg": (large, {"exif": turned}),
        "large.png": (large, {"exif": turned, "compress_level": 1}),
    }
    for name, (image, options) in files.items():
        image.save(tmp_path / name, **options)
    ((_, example),) = blocks(ROOT / "docs" / "export.md", "py")
    script = f"""
import sys; sys.modules["torch"] = sys.modules["dcbm"] = None
{example.replace("veil", "dot")}
for resize in (resize, 37):
    np.save(str(resize), [pixels_of(name) for name in {list(files)}])
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "blue\n"
    predictor = dcbm.load(model, workspace=workspace.path)
    for resize in (None, 37):  # the second as with torchvision's networks
        predictor.backbone.preprocessing = replace(predictor.backbone.preprocessing, resize=resize)
        own = [predictor.backbone.prepare(predictor.backbone.decode((tmp_path / name).read_bytes())) for name in files]
        assert np.array_equal(np.load(tmp_path / f"{resize}.npy"), np.stack(own))


@pytest.mark.slow
def test_the_file_takes_inputs(moles, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    assert moles.command("export", "moles", tmp_path / "moles.onnx").code == 0
    session = onnxruntime.InferenceSession(tmp_path / "moles.onnx")
    about = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert about["inputs"] == [{"name": "size_mm", "values": None}, {"name": "site", "values": ["arm", "back", "leg"]}]
    (file := tmp_path / "mole.png").write_bytes(picture(seed=999))
    feed = {
        "pixels": np.stack([Image.open(file)] * 3),
        "corrections": np.full((3, len(about["concepts"])), -1, np.int8),
        "inputs": np.array([[13, 1], [3, np.nan], [np.nan, np.nan]], np.float32),
    }
    expected = moles.model.predict_many([file] * 3, inputs=[{"size_mm": 13, "site": "back"}, {"size_mm": 3}, {}])
    probabilities = [[each.probabilities[name] for name in about["classes"]] for each in expected]
    assert np.allclose(session.run(["probabilities"], feed)[0], probabilities, atol=1e-3)
