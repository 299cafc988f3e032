"""A table of moles whose diagnosis needs both the picture and what was measured, and a model of it."""

import csv
from pathlib import Path

import numpy as np
from support.command import dcbm_command
from support.tiny import SMALL, picture, write_backbone

import dcbm

SITES = ["arm", "back", "leg"]
PLAN = "columns:\n  network: {role: concept, rename: {1: typical, 2: atypical}}\n  dots: {role: concept, bins: [5]}\n"


def write_moles(folder, rows=240):
    """`moles.csv`. Large moles, and those on the back, are melanomas more often. No picture shows either."""
    random = np.random.default_rng(0)
    (folder / "moles").mkdir()
    with (folder / "moles.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "diagnosis", "patient", "size_mm", "site", "veil", "network", "dots"])
        for row in range(rows):
            size, site, (veil, atypical, dotted) = random.uniform(2, 14), SITES[row % 3], random.random(3) < 0.5
            odds = 0.8 * (size - 8) + 3 * (site == "back") + 4 * atypical + veil - 3.5
            diagnosis, path = "melanoma" if random.logistic() < odds else "nevus", f"moles/{row:03}.png"
            (folder / path).write_bytes(picture("red" if atypical else "green", veil, dotted, seed=3000 + row))
            measured = ["" if row % 10 == 9 else f"{size:.1f}", site]
            concepts = ["yes" if veil else "no", 1 + atypical, row % 5 + 5 * dotted]
            table.writerow([path, diagnosis, f"M{row // 2}", *measured, *concepts])


class Moles:
    """A workspace in which moles@1 is in production."""

    def __init__(self, folder):
        self.folder, self.path = Path(folder), Path(folder) / "workspace"
        self.backbone = write_backbone(self.folder / "backbone")
        write_moles(self.folder)
        (plan := self.folder / "moles.yaml").write_text(PLAN)
        table = self.folder / "moles.csv"
        dcbm.import_dataset(table, name="moles", plan=plan, inputs=["size_mm", "site"], workspace=self.path)
        trained = dcbm.train("moles", backbone=self.backbone, workspace=self.path, **SMALL)
        dcbm.promote(trained.model, force=True, workspace=self.path)
        self.model = dcbm.load("moles", workspace=self.path)

    def command(self, *arguments):
        return dcbm_command(*arguments, "--workspace", self.path)
