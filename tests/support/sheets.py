"""A user's folder of images and tables, to import from."""

import csv
import hashlib
import io
from pathlib import Path

from PIL import Image

from dcbm.api.import_dataset import import_dataset
from dcbm.data.dataset import load_dataset
from dcbm.data.importing.pipeline import draft_dataset
from dcbm.options.importing import ImportOptions
from dcbm.store.workspace import open_workspace


def image_bytes(name):
    """A two-pixel PNG that differs for every name."""
    file = io.BytesIO()
    Image.frombytes("RGB", (2, 1), hashlib.sha256(name.encode()).digest()[:6]).save(file, "PNG")
    return file.getvalue()


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def contents(dataset):
    return {
        "classes": dataset.classes,
        "concepts": dataset.concepts,
        "images": dataset.images,
        "paths": dataset.paths,
        "labels": dataset.labels.tolist(),
        "values": dataset.concept_values.tolist(),
        "splits": dataset.splits.tolist(),
        "subjects": dataset.subjects,
        "metadata": dataset.metadata,
    }


def labels_of(dataset):
    return [dataset.classes[label] for label in dataset.labels]


def values_of(dataset):
    return {c.name: values for c, values in zip(dataset.concepts, dataset.concept_values.T.tolist(), strict=True)}


class Desk:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.workspace = self.folder / "workspace"
        self.store = open_workspace(self.workspace)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def images(self, *names):
        for name in names:
            self.write(name, image_bytes(name))
        return list(names)

    def table(self, name="table.csv", rows=None, first=0, **columns):
        """Unless given, images are 0.png, 1.png and so on, and labels alternate between cat and dog."""
        rows = rows or len(next(filter(None, columns.values())))
        if "image" not in columns:
            columns = {"image": self.images(*(f"{first + row}.png" for row in range(rows)))} | columns
        columns = {"image": None, "label": [("cat", "dog")[row % 2] for row in range(rows)]} | columns
        columns = {header: cells for header, cells in columns.items() if cells is not None}
        return self.write(name, as_csv([list(columns), *zip(*columns.values(), strict=True)]))

    def plan(self, text):
        return self.write("plan.yaml", text)

    def draft(self, *tables, **options):
        """The dataset that an import would store."""
        return draft_dataset(self.store, "pets", tables, ImportOptions(**options)).dataset

    def describe(self, *tables, **options):
        return import_dataset(tables, name="pets", dry_run=True, workspace=self.workspace, **options)

    def save(self, *tables, **options):
        result = import_dataset(tables, name="pets", workspace=self.workspace, **options)
        return result, load_dataset(self.store, result.dataset)
