"""What is stored of a backbone: its weights, and how images are put through it."""

import re
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import field_serializer

from dcbm.backbones.located import DETAIL, LocatorRecord
from dcbm.backbones.networks import Preprocessing
from dcbm.backbones.reading import Reading
from dcbm.data.scans import Rendering
from dcbm.store.records import Record, digest

HUB_NAME = re.compile(r"\w[\w.-]*/[\w.@-]+")


class BackboneRecord(Record):
    FORMAT = "dcbm.backbone"

    name: str
    family: str
    config: dict[str, Any]
    weights: str
    preprocessing: Preprocessing
    width: int
    locator: LocatorRecord | None = None
    reading: Reading | None = None  # without one, the features are the network's usual output

    @property
    def id(self) -> str:
        """The same for two backbones exactly when they give the same features."""
        if self.rendering.as_in_0_2:  # the same features, or else the other is `redrawn`
            return self.with_rendering(replace(self.rendering, as_in_0_2=False)).id
        fields = self.model_dump(mode="json", exclude={"name", "reading"} | (set() if self.locator else {"locator"}))
        if self.locator:
            del fields["locator"]["held_out"]
        return digest(fields | ({"blocks": list(map(astuple, self.reading.blocks))} if self.reading else {}))

    @property
    def public_name(self) -> str:
        """For what leaves the workspace. A local folder goes by its last part, since its path may name a person."""
        return self.name if HUB_NAME.fullmatch(self.name) else Path(self.name).name

    @property
    def rendering(self) -> Rendering:
        return self.preprocessing.rendering

    def with_rendering(self, rendering: Rendering) -> "BackboneRecord":
        return self.model_copy(update={"preprocessing": replace(self.preprocessing, rendering=rendering)})

    def with_locator(self, locator: LocatorRecord) -> "BackboneRecord":
        """It sees the whole image, never a crop, so that a place in its maps is the same place in the picture."""
        uncropped, width = replace(self.preprocessing, resize=None), locator.width(self.without_locator().width)
        return self.model_copy(update={"locator": locator, "width": width, "preprocessing": uncropped})

    def with_detail(self) -> "BackboneRecord":
        """One that can take a second look. Its first is then the same with or without it, and is extracted once."""
        return self.model_copy(update={"preprocessing": replace(self.preprocessing, detail=DETAIL)})

    def with_second_look(self) -> "BackboneRecord":
        assert self.locator and self.preprocessing.detail == DETAIL
        return self.with_locator(replace(self.locator, second_look=True))

    @property
    def cuts_boxes(self) -> bool:
        """Whether it takes a second look as 0.2 did."""
        return self.looks > 1 and self.preprocessing.detail == 1

    @property
    def held_out(self) -> list["BackboneRecord"]:
        """For each group of marked subjects, the backbone whose regions were learnt without it."""
        if not (locator := self.locator):
            return []
        return [self.with_locator(locator.without_group(group)) for group in range(len(locator.held_out))]

    def without_locator(self) -> "BackboneRecord":
        if not (locator := self.locator):
            return self
        width = (self.width - locator.width(0)) // (locator.width(1) - locator.width(0))
        return self.model_copy(update={"locator": None, "width": width})

    @property
    def overview(self) -> list[int] | None:
        """The features that tell whether an image is familiar, if not all do. A second look's never do."""
        if self.reading:
            return self.reading.overview
        return list(range(self.without_locator().width)) if self.locator else None

    @property
    def reading_in_words(self) -> str | None:
        sentences = [f"It reads {self.public_name} by {self.reading.in_words()}."] if self.reading else []
        if regions := self.looks - 1:
            places = "its region" if regions == 1 else f"each of its {regions} regions"
            sentences.append(f"It takes a second, closer look at {places}.")
        return " ".join(sentences) or None

    def with_reading(self, reading: Reading) -> "BackboneRecord":
        width = self.locator.width(reading.width) if self.locator else reading.width
        return self.model_copy(update={"reading": reading, "width": width})

    def without_reading(self) -> "BackboneRecord":
        if not self.reading:
            return self
        output_only = Reading(self.reading.stages, self.reading.offered[-1:])
        return self.with_reading(output_only).model_copy(update={"reading": None})

    def with_all_blocks(self) -> "BackboneRecord":
        return self.with_reading(self.reading.of_all()) if self.reading else self

    @property
    def looks(self) -> int:
        """How many passes give its features: one of the whole image, and one for each second look."""
        return 1 + (len(self.locator.regions) * self.locator.second_look if self.locator else 0)

    @property
    def columns(self) -> NDArray[np.intp]:
        """Where its features are among those of `with_all_blocks`."""
        assert self.reading
        step, own = self.reading.of_all().width, self.reading.columns
        of_regions = np.arange(self.looks * step, self.with_all_blocks().width)
        return np.concatenate([*(look * step + own for look in range(self.looks)), of_regions])

    @field_serializer("preprocessing")
    def _without_usual_values(self, preprocessing: Preprocessing) -> dict[str, Any]:
        """`id` is a digest of this form. Sweeps and caches are stored under ids, so the form must not change."""
        fields = asdict(preprocessing)
        for later in ("windowless_range", "as_in_0_2", "redrawn"):
            if not fields["rendering"][later]:
                del fields["rendering"][later]
        if not any(fields["rendering"].values()):
            del fields["rendering"]
        if preprocessing.detail == 1:
            del fields["detail"]
        return fields
