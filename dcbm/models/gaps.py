"""What a model's concepts miss, by name and with images, as it is stored with the model."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dcbm.answers import Gap, GapImage, GapSide
from dcbm.backbones.record import BackboneRecord
from dcbm.common.words import counted, joined
from dcbm.data.dataset import Dataset
from dcbm.data.decoding import decode_image
from dcbm.data.images import read_image
from dcbm.method.core.fitted import FittedModel, Split
from dcbm.method.core.rows import Rows
from dcbm.store.base import Store


def find_gaps(model: FittedModel, rows: Rows, dataset: Dataset, positions: NDArray[np.intp]) -> list[Gap] | None:
    """`rows` are held out, and lie at `positions` in the dataset. None for a model that cannot tell."""
    splits = model.gaps(rows)
    return None if splits is None else [_named(split, dataset, positions) for split in splits]


def gap_picture(store: Store, backbone: BackboneRecord, image: str, side: int = 1024) -> bytes:
    """A JPEG of what the model saw, without the file's metadata."""
    picture, file = decode_image(read_image(store, image), rendering=backbone.rendering), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "JPEG", quality=90)
    return file.getvalue()


def _named(split: Split, dataset: Dataset, positions: NDArray[np.intp]) -> Gap:
    def images(rows: Sequence[int]) -> list[GapImage]:
        if dataset.rendering.vector_width:
            return []
        return [
            GapImage(image=dataset.images[row], path=dataset.paths[row], label=dataset.classes[dataset.labels[row]])
            for row in positions[list(rows)]
        ]

    sides = [
        GapSide(classes=[dataset.classes[label] for label in labels], images=images(rows))
        for labels, rows in zip(split.sides, split.ends, strict=True)
    ]
    first, second = (joined(side.classes, "or") for side in sides)
    summary = (
        f"On {counted(split.rows, 'held-out image')}, the true concepts cannot tell {first} from {second}. By other "
        f"means the model gets that right {split.accuracy:.0%} of the time. A concept that told them apart would "
        f"settle {split.would_explain:.0%} more of all images."
    )
    return Gap(
        sides=sides, rows=split.rows, accuracy=split.accuracy, would_explain=split.would_explain, summary=summary
    )
