"""Which images a reviewer has still to read blind. The page shows them nobody's answer to those."""

from contextlib import suppress

from dcbm.errors import DamagedError, NotFoundError
from dcbm.reviews.readings import Readings
from dcbm.reviews.records import revisions
from dcbm.reviews.worklists import worklists


def unread_blind_images(readings: Readings) -> set[str]:
    """Those in blind lists that the reviewer has never reviewed. Anyone may yet start a list, so it holds for all."""
    images: set[str] = set()
    for worklist in worklists(readings.store, readings.model):
        with suppress(NotFoundError, DamagedError):  # such a list cannot be read by anyone
            if (manifest := worklist.read()).blind:
                images |= {item.image for item in manifest.items}
    if not images:
        return images
    used_ids = revisions(readings.store, readings.model)  # deleted reviews included
    return {image for image in images - readings.reviewed(images)[0] if readings.first_id(image) not in used_ids}
