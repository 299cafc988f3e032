"""From a path as someone typed it to the file on this disk."""

import os
import re
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from dcbm.data.images import image_files
from dcbm.data.importing.table import Table
from dcbm.data.spelling import listing
from dcbm.errors import DCBMError
from dcbm.options.base import PathLike

_UPLOAD = re.compile(r"/upload/[0-9]+/[0-9a-f]{8}-([^/]+)$")  # Label Studio puts a hash before the name


class ImageNotFoundError(DCBMError):
    """No file, or more than one, fits the path."""


class ImageFolder:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.normpath(root.absolute()))
        self._prefix = str(self.root).rstrip("/") + "/"
        self._root_parts = path_parts(self._prefix)
        self._matches = cache(self._look_up)  # both infer and apply ask for every path

    def locate(self, typed: str) -> str:
        """The file's path, relative to the folder if it is inside. The folder is searched only if need be."""
        for spelling in _spellings(typed):
            if matches := self._matches(spelling):
                break
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ImageNotFoundError(f"{typed!r} could be any of {listing(matches, 3)}. Give its full path.")
        if "://" in typed:
            raise ImageNotFoundError(f"{typed[:200]!r} is a URL. Download the images, and give their paths.")
        raise ImageNotFoundError(f"There is no image {typed[:200]!r} in {self.root}.")

    def holds(self, typed: str) -> bool:
        return any(map(self._matches, _spellings(typed)))

    def _look_up(self, slashed: str) -> list[str]:
        direct = os.path.normpath(slashed if slashed.startswith("/") else self._prefix + slashed)
        if os.path.isfile(direct):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            return [direct.removeprefix(self._prefix)]
        return self._search(slashed)

    def _search(self, typed: str) -> list[str]:
        """Files whose path ends as the typed one does. `cat/1.jpg` never matches `dog/1.jpg`."""
        parts = path_parts(typed)
        if not parts:
            return []
        from_elsewhere = re.match(r"/|[A-Za-z]:/|~/|file:", typed) is not None
        scored: dict[tuple[bool, int], list[str]] = {}
        # A name can recur in every class's folder, so a path with a folder is looked up by both.
        candidates = self._endings.get(parts[-2:], []) + (self._endings.get(("", parts[-1]), []) * (len(parts) > 1))
        for relative, folders in dict(candidates).items():
            on_disk = (*self._root_parts, *folders)
            pairs = zip(reversed(parts[:-1]), reversed(on_disk), strict=False)
            shared = next((depth for depth, (a, b) in enumerate(pairs) if a != b), min(len(parts) - 1, len(on_disk)))
            if shared == len(parts) - 1 or shared >= len(folders) + (not from_elsewhere):
                scored.setdefault((parts[:-1] == folders and bool(folders), shared), []).append(relative)
        return scored[max(scored)] if scored else []

    @cached_property
    def _endings(self) -> dict[tuple[str, ...], list[tuple[str, tuple[str, ...]]]]:
        """Each file with its folders, under (name,) and (folder, name), with and without its extension."""
        endings: dict[tuple[str, ...], list[tuple[str, tuple[str, ...]]]] = {}
        for file in image_files(self.root):
            relative = str(file).removeprefix(self._prefix)
            *folders, name = path_parts(relative)
            for spelling in (name, name.rpartition(".")[0]):
                for key in ((spelling,), (folders[-1] if folders else "", spelling)):
                    endings.setdefault(key, []).append((relative, tuple(folders)))
        return endings


def _spellings(typed: str) -> Iterator[str]:
    """The path itself, and then the file behind it if it is a link, as labelling tools export them."""
    yield (path := typed.replace("\\", "/"))
    if "%" in path or "?d=" in path:
        yield (path := unquote(path.rpartition("?d=")[2]))
    if upload := _UPLOAD.search(path):
        yield upload[1]


def path_parts(path: str) -> tuple[str, ...]:
    """The parts of a path, without regard to the kind of slash, letter case or how accents are stored."""
    folded = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return tuple(part for part in folded.split("/") if part not in ("", ".", ".."))


def image_folders(table: Table, images: PathLike | None = None) -> list[ImageFolder]:
    """Where each source's paths start from: --images, or else the folder that the table is in."""
    if images is None:
        folders = {source.path.parent: ImageFolder(source.path.parent) for source in table.sources}
        return [folders[source.path.parent] for source in table.sources]
    root = Path(images).expanduser()
    if not root.is_dir():
        raise DCBMError(f"--images {root} is not a folder.")
    return [ImageFolder(root)] * len(table.sources)
