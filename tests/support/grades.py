"""The tutorial's table of several readers' grades, and the same kind of rows without images."""

import csv

import numpy as np
import torch
from PIL import Image

from dcbm.method.core.rows import Rows, TrainingData

SHARES = (-1.2, -0.6, 0.6, 1.2)  # cuts in a normal trait: the second and fourth grade are rare beside the third


def write_readings(folder, images=160, measured=False):
    """`readings.csv`: the worse a nodule, the brighter its picture, and each of up to four readers sees it roughly."""
    (folder / "nodules").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    with (folder / "readings.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            ["image", "patient", "reader", "suspicion", "spiculation", "calcified", *["diameter_mm"] * measured]
        )
        for row in range(images):
            path, trait, calcified = f"nodules/{row:03}.png", random.normal(), random.random() < 0.3
            pixels = random.normal(128 + 40 * trait, 12, (32, 32, 3))
            # A texture of its own, or the import would take pictures of one brightness for copies.
            pixels += np.kron(np.random.default_rng(row).normal(0, 30, (8, 8, 1)), np.ones((4, 4, 1)))
            pixels[:8] = 255 * calcified
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path)
            diameter = [f"{10 * np.exp(random.normal(trait / 3, 0.2)):.1f}"] if measured else []
            for reader in "ABCD"[: 4 - row % 8 // 2]:
                grade, spikes = np.searchsorted(SHARES, random.normal(trait, 0.5, 2)) + 1
                table.writerow([path, f"P{row // 2}", reader, grade, spikes, "yes" if calcified else "no", *diameter])
    return folder / "readings.csv"


def graded_rows(count, seed):
    """An image shows the trait through noise, and so does one scale of five values."""
    generator, cuts = torch.Generator().manual_seed(seed), torch.tensor(SHARES)
    trait, noise = torch.randn(count, 1, generator=generator), torch.randn(count, 5, generator=generator)
    scale = torch.nn.functional.one_hot(torch.bucketize(trait[:, 0] + 0.4 * noise[:, 0], cuts), 5)
    return Rows(trait + 1.4 * noise[:, 1:], torch.bucketize(trait[:, 0], cuts), scale.to(torch.int8))


def graded_data(seed=0, ordered=True, rows=800):
    scales, names = [list(range(5))], [f"size={value}" for value in range(5)]
    train, val = graded_rows(rows, 2 * seed), graded_rows(rows, 2 * seed + 1)
    return TrainingData(train, val, list("12345"), names, scales, ["size"] * 5, scales, ordered=ordered)
