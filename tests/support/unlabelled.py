"""A folder of the tiny dataset's pictures, without labels, and what an expert would say of each."""

import io
from itertools import product

import numpy as np
from PIL import Image
from support.tiny import CLASSES, COLOURS, picture

NAMES = "--classes", ",".join(CLASSES), "--concepts", "colour=red/green/blue,bar"


def write_folder(folder, count):
    """Gives each file's name with its label and concepts."""
    folder.mkdir()
    kinds, truth = list(product(COLOURS, (False, True))), {}
    for row in range(count):
        colour, bar = kinds[row % len(kinds)]
        image = Image.open(io.BytesIO(picture(colour, bar, seed=row)))
        shades = np.random.default_rng(row).integers(256, size=(2, 8), dtype=np.uint8)
        image.paste(Image.fromarray(shades).resize((32, 8), 0), (0, 24))  # or an import would take them for copies
        image.save(folder / f"{row}.png")
        label = colour if colour != "red" else "red barred" if bar else "red plain"
        truth[f"{row}.png"] = label, {"colour": colour, "bar": bar}
    return truth
