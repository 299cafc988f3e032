"""A dataset and a backbone so small that a model trains in a second, with no download."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset, save_dataset
from dcbm.data.images import put_image
from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.store.workspace import open_workspace

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}
CONCEPTS = [
    *(Concept(f"colour={colour}", "colour", colour) for colour in COLOURS),
    Concept("bar"),
    Concept("dot"),
]
CLASSES = ["red barred", "red plain", "green", "blue"]
SMALL = {"epochs": 8, "hidden_dim": 32, "implicit_dim": 8}
QUICK = SMALL | {"head": "logits", "decoupler": "none"}  # that head trains no folds


def picture(colour="red", bar=False, dot=False, seed=0):
    """The bytes of a PNG."""
    pixels = np.random.default_rng(seed).normal(COLOURS[colour], 12, (32, 32, 3))
    if bar:
        pixels[4:14] = 255
    if dot:
        pixels[18:30, 10:22] = 0
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def write_backbone(folder):
    """A local timm folder that holds a tiny random network."""
    import timm
    from timm.models._hub import save_for_hf

    with seeded(0):
        network = timm.create_model("test_resnet")
    network.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(network, folder, safe_serialization=True)
    return str(folder)


def store_dataset(store, name="tiny", rows=240, seed=0):
    random = np.random.default_rng(seed)
    colours = random.choice(list(COLOURS), rows, p=[0.5, 0.25, 0.25])
    bars, dots = random.random((2, rows)) < 0.5
    files = [
        picture(*traits, seed=seed * rows + row) for row, traits in enumerate(zip(colours, bars, dots, strict=True))
    ]
    labels = np.where(colours == "red", np.where(bars, "red barred", "red plain"), colours)
    dataset = Dataset(
        name=name,
        classes=CLASSES,
        concepts=CONCEPTS,
        images=[put_image(store, file) for file in files],
        paths=[f"{row}.png" for row in range(rows)],
        labels=np.array([CLASSES.index(label) for label in labels]),
        concept_values=np.stack([*(colours == colour for colour in COLOURS), bars, dots], 1).astype(np.int8),
        splits=np.array(["train", "train", "val", "test"])[np.arange(rows) // 2 % 4],
        subjects=[f"subject {row // 2}" for row in range(rows)],
        metadata={"site": [["north", "south"][row % 2] for row in range(rows)]},
    )
    return save_dataset(store, dataset)


def store_traits(store, tiny):
    """`traits`: the images of `tiny`, where `bar` is no concept, and green ones differ by a `scent` that none shows."""
    scents = np.random.default_rng(1).random(len(tiny.images)) < 0.3
    traits = replace(
        tiny,
        name="traits",
        classes=[*CLASSES, "sweet green"],
        concepts=[*CONCEPTS[:3], Concept("dot"), Concept("scent")],
        labels=np.where(scents & (tiny.labels == CLASSES.index("green")), len(CLASSES), tiny.labels),
        concept_values=np.column_stack([tiny.concept_values[:, [0, 1, 2, 4]], scents]).astype(np.int8),
    )
    return save_dataset(store, traits)


class TinyWorkspace:
    """A workspace at `folder`/workspace with the dataset `tiny`, and a backbone beside it."""

    def __init__(self, folder):
        self.path = Path(folder) / "workspace"
        self.store = open_workspace(self.path)
        self.backbone = write_backbone(Path(folder) / "backbone")
        self.dataset = store_dataset(self.store)

    def train(self, dataset="tiny", **options):
        """Takes what `dcbm.train` takes; returns NAME@N."""
        return dcbm.train(dataset, backbone=self.backbone, workspace=self.path, **QUICK | options).model

    def train_default(self, dataset="tiny", **options):
        """The same with the default head, which reads values."""
        return dcbm.train(dataset, backbone=self.backbone, workspace=self.path, **SMALL | options).model


def synthetic_problem(rows=600, noise=1.0, seed=0):
    """Features, with no images. The label needs a group of three, one yes/no concept and a hidden trait."""
    with seeded(seed):
        colour, (bar, dot, hidden) = torch.randint(3, (rows,)), torch.randint(2, (3, rows))
        concepts = torch.cat([torch.nn.functional.one_hot(colour, 3), bar[:, None], dot[:, None]], 1)
        labels = torch.where(colour == 0, bar, torch.where(colour == 1, 2 + hidden, 4))
        causes = torch.cat([concepts, hidden[:, None]], 1).float()
        every = Rows(causes @ torch.randn(6, 24) + noise * torch.randn(rows, 24), labels, concepts.to(torch.int8))
    names = [concept.name for concept in CONCEPTS]
    return TrainingData(every[: rows * 2 // 3], every[rows * 2 // 3 :], list("abcde"), names, [[0, 1, 2]])
