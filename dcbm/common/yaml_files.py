"""Reading the YAML files that users write, within limits, and writing YAML that reads back the same."""

import io
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dcbm.errors import DCBMError

Place = tuple[str | int, ...]  # the keys and positions that lead to a value

_MAX_BYTES = 10_000_000
_MAX_VALUES = 200_000  # a plan for a table at the limits of an import has about half as many
_MAX_DEPTH = 10


@dataclass(frozen=True)
class Document:
    content: Any  # dicts, lists, text, and None where nothing is written
    lines: dict[Place, int]  # of each key


def read_document(path: str | os.PathLike[str], spell_key: Callable[[str, Place], str] | None = None) -> Document:
    """Every value is left as text: YAML would read the class 007 as 7, and `no` as false.

    `spell_key` is given each key and the place of its mapping, before keys are checked for repeats.
    """
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise DCBMError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > _MAX_BYTES:
        raise DCBMError(f"{path} is over the limit of {_MAX_BYTES:,} bytes for a YAML file. Check the path.")
    try:
        root = _Composer(data, _Limits(path)).get_single_node()
    except yaml.MarkedYAMLError as error:
        line = mark.line + 1 if (mark := error.context_mark or error.problem_mark) else 1
        raise DCBMError(
            f"{path} is not valid YAML, at line {line}: {error.problem}. Indent with spaces, close each bracket, and "
            "put quotes around words that hold signs such as : , ? & * or #."
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError):  # the last two come from escapes and directives
        raise DCBMError(f"{path} is not valid YAML in UTF-8. Save it as UTF-8 text.") from None
    reader = _Reader(_Limits(path), spell_key or (lambda key, place: key))
    return Document(None if root is None else reader.plain(root, ()), reader.lines)


def read_mapping(path: str | os.PathLike[str]) -> dict[str, Any]:
    content = read_document(path).content
    if not isinstance(content, dict | None):
        raise DCBMError(f"{path} must hold `key: value` lines.")
    return content or {}


def as_yaml(value: object, block_levels: int = 0) -> str:
    """That many levels of mappings get a line for each key. Whatever lies deeper is written in brackets."""
    if not block_levels:  # in brackets of its own, so that a single word is quoted as it must be there
        return _serialise([value], 0)[1:-1]
    return _serialise(value, block_levels)


class _Limits:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._values, self._characters = path, 0, 0

    def count(self, line: int, depth: int, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if depth > _MAX_DEPTH:
            raise self.refusal(line, f"it is nested more than {_MAX_DEPTH} levels deep. Check the brackets")
        if self._values > _MAX_VALUES or self._characters > _MAX_BYTES:
            raise self.refusal(
                line,
                f"with each alias written out, the file passes the limit of {_MAX_VALUES:,} values or "
                f"{_MAX_BYTES:,} characters. Shorten it",
            )

    def refusal(self, line: int, problem: str) -> DCBMError:
        return DCBMError(f"{self._path}, line {line + 1}: {problem}.")


class _Composer(yaml.BaseLoader):
    """Stops while it parses, since parsing deep brackets takes quadratic time."""

    def __init__(self, data: bytes, limits: _Limits) -> None:
        super().__init__(data)
        self._limits, self._depth = limits, 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._limits.count(self.line, self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Reader:
    """Writes aliases out, and so counts again: an alias may hold other aliases, or itself."""

    def __init__(self, limits: _Limits, spell_key: Callable[[str, Place], str]) -> None:
        self._limits, self._spell_key = limits, spell_key
        self.lines: dict[Place, int] = {}

    def plain(self, node: yaml.Node, place: Place) -> Any:
        if isinstance(node, yaml.ScalarNode):
            text = self._text(node, place)
            return None if not node.style and text in ("", "~", "null") else text
        self._limits.count(node.start_mark.line, len(place))
        if isinstance(node, yaml.SequenceNode):
            return [self.plain(item, (*place, position)) for position, item in enumerate(node.value)]
        mapping = {}
        for key_node, value in node.value:
            line = key_node.start_mark.line
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._limits.refusal(line, "put quotes around the name before the colon")
            key = self._spell_key(self._text(key_node, place), place)
            if key in mapping:
                raise self._limits.refusal(line, f"{key!r:.200} is also on line {self.lines[*place, key]}. Keep one")
            self.lines[*place, key] = line + 1
            mapping[key] = self.plain(value, (*place, key))
        return mapping

    def _text(self, node: yaml.ScalarNode, place: Place) -> str:
        self._limits.count(node.start_mark.line, len(place), node.value)
        if node.value.encode(errors="replace").decode() != node.value:
            raise self._limits.refusal(node.start_mark.line, "an escape here is no character")
        return node.value


class _Dumper(yaml.SafeDumper):
    """Whole numbers, yes and no need no quotes, since they are read back as text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, float):
            return self._bare(str(data).removesuffix(".0"))
        if isinstance(data, str) and (data.removeprefix("-").isdecimal() or data in ("yes", "no")):
            return self._bare(data)
        if isinstance(data, str) and not data.isprintable():
            return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, style='"')
        return super().represent_data(data)

    def _bare(self, word: str) -> yaml.Node:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, word, (True, False)), word)


def _serialise(value: object, block_levels: int) -> str:
    root = _Dumper(io.StringIO(), default_flow_style=True, sort_keys=False).represent_data(value)
    level = [root]
    for _ in range(block_levels):
        mappings = [node for node in level if isinstance(node, yaml.MappingNode)]
        for mapping in mappings:
            mapping.flow_style = False
        level = [inner for mapping in mappings for _, inner in mapping.value]
    return yaml.serialize(root, allow_unicode=True, width=math.inf).rstrip("\n")
