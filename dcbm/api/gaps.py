"""`dcbm gaps`: what the concepts miss."""

from pathlib import Path

from dcbm.answers import Gap
from dcbm.errors import DCBMError
from dcbm.models.bundles import read_manifest
from dcbm.models.gaps import gap_picture
from dcbm.models.registry import resolve
from dcbm.options.base import takes_options
from dcbm.options.evaluation import GapsOptions
from dcbm.store.workspace import open_workspace


@takes_options
def concept_gaps(model: str, *, options: GapsOptions) -> list[Gap]:
    """The classes that the concepts cannot tell apart, with images from which an expert can name what is missing.

    `output` is a new folder for those images: gap 1's two sides are in `1a` and `1b`, the most telling first.
    """
    store = open_workspace(options.workspace)
    manifest = read_manifest(store, *resolve(store, model))
    if manifest.gaps is None:
        raise DCBMError(f"No gaps were looked for in {model}. Train it again with the default head, and without refit.")
    if options.output is not None:
        if manifest.imported or manifest.backbone.rendering.vector_width:
            raise DCBMError(f"The images of {model} are not in this workspace. Leave out --output.")
        folder = Path(options.output).expanduser()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise DCBMError(f"{folder} is there already. Name a new or empty folder for the pictures.")
        pictures = {
            folder / f"{number}{letter}" / f"{rank}.jpg": gap_picture(store, manifest.backbone, image.image)
            for number, gap in enumerate(manifest.gaps, 1)
            for letter, side in zip("ab", gap.sides, strict=True)
            for rank, image in enumerate(side.images, 1)
        }
        try:
            for path, picture in pictures.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(picture)
        except OSError as error:
            raise DCBMError(f"Cannot write the pictures to {folder}: {error.strerror}. Choose another.") from error
    return manifest.gaps
