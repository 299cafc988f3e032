"""Reviews of the tiny dataset, stored without a service, and images as cameras and editors save them."""

import io

from PIL import ExifTags, Image
from support.tiny import CLASSES, CONCEPTS

from dcbm.reviews.records import draft_review, save_review
from dcbm.reviews.vocabulary import Reviewed
from dcbm.store.layout import MARKER

SECRET = "Jo Patient"


def review(store, review_id, image, label="green", concepts=None, *, model="tiny", reviewer="A", **more):
    about = Reviewed(model, 1, CLASSES, CONCEPTS)
    said = {"label": label, "concepts": concepts or {}, "reviewer": reviewer, **more}
    return save_review(store, *draft_review(about, review_id, image, **said))[0]


def resaved(data, kind="PNG", side=None, **options):
    image, file = Image.open(io.BytesIO(data)), io.BytesIO()
    (image.resize((side, side), Image.Resampling.LANCZOS) if side else image).save(file, kind, **options)
    return file.getvalue()


def with_exif(data, kind="PNG", orientation=1, **options):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Artist: SECRET, ExifTags.Base.Orientation: orientation})
    return resaved(data, kind, exif=exif, **options)


def files_in(folder, with_journal=False):
    """The journal of changes holds no answer and no image."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MARKER)
    return {path: path.read_bytes() for path in files if with_journal or path.suffix != ".change"}
