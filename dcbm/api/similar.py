"""`dcbm similar`: the training images nearest to an image."""

import os
from pathlib import Path

from dcbm.answers import ImageLike
from dcbm.api.load import load
from dcbm.data.erasures import read_erased
from dcbm.data.images import read_image_file
from dcbm.messages import SimilarCases
from dcbm.models.similar import CaseIndex, look_of
from dcbm.options.base import takes_options
from dcbm.options.similar import SimilarOptions
from dcbm.reviews.pictures import Picture
from dcbm.store.workspace import open_workspace


@takes_options
def similar_cases(model: str, image: ImageLike, *, options: SimilarOptions) -> SimilarCases:
    """The training images that look most like `image`, with the dataset's labels and concepts.

    Each list has one image of a subject, and never the file itself. Validation and test rows are not searched.
    """
    store, predictor = open_workspace(options.workspace), load(model, workspace=options.workspace)
    name = "The image"
    if isinstance(image, str | os.PathLike):
        name, image = str(image), read_image_file(Path(image).expanduser(), str(image))
    look = look_of(predictor, predictor.extract([predictor.read(image, name)[0]]))[0]
    itself = Picture.of(image, predictor.rendering).checksums if isinstance(image, bytes) else ()
    index = CaseIndex.of(store, predictor, read_erased(store), shows_progress=True)
    return index.search(
        predictor.bundle.reference, look, itself.__contains__, options.label, options.concept, options.count
    )
