"""Many reviews by ten simulated readers, written straight into a folder; and what the page asks of the service."""

import io
import json
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
from PIL import Image
from support.tiny import COLOURS

from dcbm.messages import BlindAnswer
from dcbm.reviews.files import PictureFile, picture_key, review_series
from dcbm.reviews.journal import announce_worklist
from dcbm.reviews.pictures import sketch_as_text
from dcbm.reviews.readings import Readings
from dcbm.reviews.records import StoredReview
from dcbm.reviews.worklists import Worklist, WorklistItem, WorklistManifest
from dcbm.store.blobs import sha256
from dcbm.store.records import encode_record

READERS = [f"reader {number}" for number in range(10)]
STUDY = "study"
_START = datetime(2025, 1, 1, tzinfo=UTC)


def fill(store, model, reviews, length):
    """Gives the position in the list `STUDY` that all readers have reached.

    That list is a blind sample of `length` images, which everyone reads. It has 38% of the reviews, so 50,000 nearly
    finish a list of 2,000. The others are of one image each, in finished lists of the same length. None has a case id,
    which would narrow the search for copies.
    """
    crowd, reached = _Crowd(store, model), reviews * 38 // 1000
    alone = reviews - reached * len(READERS)
    for start in range(0, alone, length):
        name = f"week-{start // length}"
        items = [crowd.image(name, [READERS[at % len(READERS)]]) for at in range(min(length, alone - start))]
        crowd.worklist(name, items, is_study=False)
    items = [crowd.image(STUDY, READERS if at < reached else []) for at in range(length)]
    crowd.worklist(STUDY, items, is_study=True)
    return reached


class _Crowd:
    def __init__(self, store, model):
        self._store, self._model, self._random, self._seconds = store, model, np.random.default_rng(0), count()
        self._readings = {name: Readings(store, model, name) for name in READERS}

    def image(self, worklist, readers):
        colour = ("green", "blue")[self._random.integers(2)]
        pixels, file = self._random.normal(COLOURS[colour], 12, (32, 32, 3)).clip(0, 255).astype(np.uint8), io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=0)
        image = sha256(data := file.getvalue())
        item = WorklistItem(filename=f"{image[:12]}.png", image=image, original=image)
        if worklist == STUDY:  # nothing reads the pictures of the finished lists
            self._write(f"{Worklist(self._store, self._model, worklist).folder}/images/{image}", data)
        for reader in readers:
            said = {"label": colour if self._random.random() < 0.98 else "red plain", "unsure": []}
            said["concepts"] = {"colour": colour, "bar": False, "dot": False}
            review = StoredReview(
                **said | item.model_dump(),
                id=self._readings[reader].first_id(image),
                revision=1,
                model=self._model,
                version=1,
                reviewer=reader,
                case_id=None,
                time=(_START + timedelta(seconds=next(self._seconds))).isoformat(timespec="milliseconds"),
                worklist=worklist,
                blind=BlindAnswer(**said) if worklist == STUDY else None,
                sketch=sketch_as_text(pixels),
            )
            self._write(picture_key(self._model, PictureFile(image, review.id, 1)), data)
            self._write(review_series(self._store, self._model).key(review.id, 1), encode_record(review))
        return item

    def worklist(self, name, items, is_study):
        manner = dict.fromkeys(("everyone_reads_all", "blind", "is_sample"), is_study)
        manifest = WorklistManifest(items=items, created=_START.isoformat(), **manner)
        self._write(f"{Worklist(self._store, self._model, name).folder}/list.json", encode_record(manifest))
        announce_worklist(self._store, self._model, name)

    def _write(self, key, data):
        """The store would wait for the disk each time."""
        path = self._store.root / key
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        path.write_bytes(data)


class Reader:
    """`call(method, route, **options)` sends a request under the model's URL, and gives the response."""

    def __init__(self, call, name, position):
        self._call, self._query, self._position = call, {"reviewer": name, "worklist": STUDY}, position - 1
        self._reading = None

    def step(self):
        """To the next image, with the model's answer. Gives the bytes of the move's reply."""
        moved = self._call("PUT", f"worklists/{STUDY}/place", params=self._query, json={"after": self._position})
        self._position, image = moved.json()["position"], moved.json()["item"]["image"]
        self._reading = self._call("GET", f"readings/{image}", params=self._query).json()
        for part in ("picture", "prediction"):
            self._call("GET", f"readings/{image}/{part}", params=self._query)
        return len(moved.content)

    def save(self):
        """The answers are first kept as unsaved, as on the page."""
        form = {"answers": json.dumps({"label": "green", "concepts": {"bar": False}}), "stamp": self._reading["stamp"]}
        for part, more in (("unsaved", {}), ("review", {"blind": "true"})):
            fields = {name: (None, value) for name, value in (form | more).items()}
            self._call("PUT", f"readings/{self._reading['image']}/{part}", params=self._query, files=fields)
