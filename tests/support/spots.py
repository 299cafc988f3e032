"""`spots`: a square of one of two colours, somewhere or nowhere, seen through a backbone whose patches know colours."""

import csv
import io

import numpy as np
import timm
from PIL import Image
from support.tiny import SMALL
from timm.models._hub import save_for_hf

import dcbm
from dcbm.method.core.devices import seeded

WIDTH, HEIGHT = 96, 64
COLOURS = {"red": (250, 20, 20), "blue": (20, 20, 250)}


def spot(colour, x, y, light=False, seed=0, size=(WIDTH, HEIGHT)):
    """A PIL image. Without a colour it has no spot."""
    pixels = np.random.default_rng(seed).normal(150 if light else 100, 6, (HEIGHT, WIDTH, 3))
    if colour:
        rows, columns = np.mgrid[:HEIGHT, :WIDTH]
        pixels[(abs((columns + 0.5) / WIDTH - x) < 0.08) & (abs((rows + 0.5) / HEIGHT - y) < 0.08)] = COLOURS[colour]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size)


def speck(grainy, x, y, seed=0):
    """A red square whose grain, if it has any, is too fine for the backbone's own size."""
    pixels = np.random.default_rng(seed).normal(100, 6, (128, 128, 3))
    rows, columns = np.mgrid[:128, :128]
    inside = (abs((columns + 0.5) / 128 - x) < 0.08) & (abs((rows + 0.5) / 128 - y) < 0.08)
    pixels[inside] = np.add.outer(grainy * np.where(columns % 2, 70, -70), (180, 70, 70))[inside]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def write_spots(folder, rows=160):
    """Gives the table, and a row of a marks table for each image. One in eight has no spot."""
    random, table, marks = np.random.default_rng(0), [["image", "label", "split", "spot", "light"]], []
    for row in range(rows):
        colour, light, (x, y) = list(COLOURS)[row % 2], random.random() < 0.5, random.uniform(0.12, 0.88, 2).round(3)
        shown = row % 16 not in (6, 15) and row // 2 % 11 != 5
        spot(colour if shown else None, x, y, light, seed=row).save(folder / f"{row}.png")
        split = ["train", "train", "val", "test"][row // 2 % 4]
        table.append([f"{row}.png", f"{colour} kind", split, colour, "yes" if light else "no"])
        marks.append([f"{row}.png", "spot", *((x, y) if shown else ("", ""))])
    return write_csv(folder / "spots.csv", table), marks


def write_specks(folder, rows=80):
    """Two images of each patient, with a mark on the first of 12. Gives the table, and the rows of a marks table."""
    random, table, marks = np.random.default_rng(0), [["image", "patient", "label", "split", "grainy"]], []
    for row in range(rows):
        patient, (x, y) = row // 2, random.uniform(0.15, 0.85, 2).round(3)
        speck(grainy := patient % 2, x, y, seed=row).save(folder / f"speck-{row}.png")
        split = ["train", "train", "train", "val", "test"][patient % 5]
        table.append([f"speck-{row}.png", f"P{patient}", ["plain", "rough"][grainy], split, ["no", "yes"][grainy]])
        marks += [[f"speck-{row}.png", "grainy", x, y]] * (row < 40 and row % 2 == 0 and split == "train")
    return write_csv(folder / "specks.csv", table), marks


def write_patch_backbone(folder):
    with seeded(0):
        arguments = {"img_size": 64, "patch_size": 4, "depth": 2, "global_pool": "avg", "fc_norm": False}
        network = timm.create_model("test_vit", **arguments)
        network.pos_embed.data.zero_()
    network.pretrained_cfg["input_size"] = (3, 64, 64)
    save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return str(folder)


class Spots:
    """A workspace in which `spots` is imported without marks."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "workspace"
        self.table, self.marks = write_spots(folder)
        self.backbone = write_patch_backbone(folder / "backbone")
        dcbm.import_dataset(self.table, name="spots", workspace=self.path)

    def import_marks(self, marks, name, table=None, **options):
        file = write_csv(self.folder / f"{name}-marks.csv", [["image", "concepts", "x", "y"], *marks])
        return dcbm.import_dataset(table or self.table, name=name, marks=file, workspace=self.path, **options)

    def train(self, dataset, **options):
        options = SMALL | {"cross_fit": 0} | options
        return dcbm.train(dataset, backbone=self.backbone, workspace=self.path, **options).model
