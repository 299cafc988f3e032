"""A plan as YAML for people to edit. Every value is read as text, so that no and 007 stay what a cell would be."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dcbm.data.importing.grids import text_lines
from dcbm.data.importing.plan import ColumnPlan, ListKey, Plan
from dcbm.data.importing.spelling import clean
from dcbm.errors import DCBMError, unknown_name

HOW_TO_EDIT = "To get the plan, add --dry-run --write-plan plan.yaml. Edit that file, and import with --plan plan.yaml."

_MAX_BYTES = 10_000_000
_MAX_DEPTH = 5
_LINE = 110
_TITLE = "# What each column means. Edit this file, and import with --plan."
_LEGEND = """\
# role: image, label, split, subject, concept, metadata (a slice of the evaluation) or ignore
# A concept has one of   yes: [1], no: [-1]   values: [mild, severe], ordered: true   separator: ','   bins: [40, 60]"""
# What another YAML tool makes of the keys yes and no.
_COLUMN_KEYS = {"true": "yes", "false": "no"}

Place = tuple[str | int, ...]


def read_plan(path: Path) -> Plan:
    if not path.is_file():
        raise DCBMError(f"There is no plan {path}. Write one with --write-plan.")
    if path.stat().st_size > _MAX_BYTES:
        raise DCBMError(f"{path} is over {_MAX_BYTES:,} bytes, which no plan is. Write one with --write-plan.")
    lines: dict[Place, int] = {}
    if (root := _compose(path)) is None:  # as a failed save leaves it, which must not cost the stored plan
        raise DCBMError(f"{path} is empty. To have every column guessed afresh, write `columns: {{}}` in it.")
    try:
        return Plan.model_validate(_plain(root, (), lines, path))
    except ValidationError as error:
        raise DCBMError(_explain(error.errors()[0], lines, path)) from None


def _compose(path: Path) -> yaml.Node | None:
    try:
        text = "".join(text_lines(path, None))
    except DCBMError:
        raise DCBMError(f"{path} cannot be read as UTF-8 text. Save the plan as UTF-8.") from None
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise DCBMError(f"{path} has an alias, which starts with *. Write it out, or put the word in quotes.")
        return yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = mark.line + 1 if (mark := error.context_mark or error.problem_mark) else 1
        raise DCBMError(
            f"{path}, line {line}: {error.problem}. Indent with spaces, close each bracket, and put quotes around "
            "words that hold signs such as : , ? & or #."
        ) from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        raise DCBMError(f"{path} is not a YAML file. Write a plan with --write-plan.") from None


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int], path: Path) -> Any:
    """Dicts, lists and text. Fills in `lines`."""
    where = f"{path}, line {node.start_mark.line + 1}"
    if len(place) > _MAX_DEPTH:
        raise DCBMError(f"{where}: there are too many brackets here.")
    if isinstance(node, yaml.ScalarNode):
        if not node.value.isascii() and node.value.encode(errors="replace").decode() != node.value:
            raise DCBMError(f"{where}: an escape here is no character.")
        return "" if _is_nothing(node) else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, position), lines, path) for position, item in enumerate(node.value)]
    mapping: dict[str, Any] = {}
    is_renaming, is_columns = len(place) == 3, place in (("columns",), ("class_columns",))
    for key_node, value in node.value:
        line = key_node.start_mark.line + 1
        if not isinstance(key_node, yaml.ScalarNode):
            raise DCBMError(f"{path}, line {line}: put quotes around the name before the colon.")
        key = clean(key_node.value.encode(errors="replace").decode())
        key = _COLUMN_KEYS.get(key, key) if len(place) == 2 else key
        if (*place, key) in lines:
            raise DCBMError(f"{path}, line {line}: {key!r} is also on line {lines[*place, key]}. Keep one.")
        lines[*place, key] = line
        if is_columns and isinstance(value, yaml.ScalarNode):
            mapping[key] = {"role": value.value}
        elif is_renaming or not _is_nothing(value):
            mapping[key] = _plain(value, (*place, key), lines, path)
        elif key not in (ColumnPlan if len(place) == 2 else Plan).model_fields:
            mapping[key] = ""  # to be reported, as in {role:concept} without the space
    return mapping


def _is_nothing(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _explain(error: Mapping[str, Any], lines: dict[Place, int], path: Path) -> str:
    place: Place = error["loc"]
    line = next((lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in lines), None)
    in_column = len(place) > 1 and place[0] in ("columns", "class_columns")
    where = str(path) + (f", line {line}" if line else "") + (f", column {place[1]!r}" if in_column else "")
    key = next((part for part in reversed(place) if isinstance(part, str)), "a plan")
    if error["type"] == "extra_forbidden":
        section = ColumnPlan if in_column else ListKey if len(place) > 1 else Plan
        return f"{where}: {unknown_name('key', key, section.model_fields)}"
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}."
    if place[:1] == ("range",):
        return f"{where}: range takes two numbers, for black and white, such as [0, 4095]."
    if error["type"] == "missing":
        return f"{where}: it has no role. Write one, as in {{role: concept}}."
    if error["type"] in ("model_type", "dict_type"):
        return f"{where}: {key} takes lines of the form `key: value`. See the file that --write-plan writes."
    return f"{where}: {key} {error['msg'].removeprefix('Input ')}, not {str(error['input'])[:80]!r}."


def write_plan(path: Path, plan: Plan, remarks: Mapping[str, list[str]], has_lists: bool) -> Path | None:
    """If that replaces another plan, give the file in which it is kept."""
    text, kept = plan_text(plan, remarks, has_lists).encode(), None
    try:
        if path.is_file() and path.read_bytes() != text:
            backups = (path.with_name(f"{path.name}.{number}.bak") for number in range(1, 10**9))
            kept = path.rename(next(backup for backup in backups if not backup.exists()))
        path.write_bytes(text)
    except OSError as error:
        raise DCBMError(f"Cannot write the plan to {path}: {error.strerror}.") from error
    return kept


def check_plan_target(path: Path) -> None:
    if path.suffix.lower() not in (".yaml", ".yml") or not path.absolute().parent.is_dir() or path.is_dir():
        raise DCBMError(f"--write-plan takes a .yaml file in a folder that exists, such as plan.yaml, not {path}.")


def plan_text(plan: Plan, remarks: Mapping[str, list[str]], has_lists: bool = False) -> str:
    lines = [_TITLE, _LEGEND]
    lines += [f"sheet: {_flow(plan.sheet)}"] if plan.sheet is not None else []
    lines += [
        _setting("header_rows", plan.header_rows, "2", "if a row of titles is above the names of the columns"),
        f"unknown: {_flow(plan.unknown)}  # words that mean unknown in every concept, besides ?, NA and the like",
        f"blank: {plan.blank}  # or no: what a blank means where a column of yes and no does not say",
        _setting("range", plan.range, "[0, 4095]", "black and white, in images of more than 8 bits"),
        _setting("channels", plan.channels, "[1, 2, 3]", "a TIFF's bands or pages to show as red, green and blue"),
    ]
    if plan.decimal:
        lines.append(f"decimal: {plan.decimal!r}  # in numbers such as 1{plan.decimal}250, where it may mark thousands")
    if has_lists or plan.split_lists:
        key = plan.split_lists and plan.split_lists.model_dump(exclude_none=True)
        lines.append(_setting("split_lists", key, "{rows_from: 0}", "or {rows_from: 1}, or {column: NAME}"))
    for section, columns in (("columns", plan.columns), ("class_columns", plan.class_columns)):
        lines += [f"{section}:"] if columns else []
        for name, column in columns.items():
            lines += _column_lines(name, column, remarks.get(name, []))
    return "\n".join(lines) + "\n"


def entry(name: str, column: ColumnPlan) -> str:
    """A column's line, to quote in advice."""
    return f"`{_flow(name)}: {braces(column)}`"


def braces(column: ColumnPlan) -> str:
    return _flow(column.stated())


def _setting(key: str, value: object, example: str, remark: str) -> str:
    return f"# {key}: {example}  # {remark}" if value is None else f"{key}: {_flow(value)}  # {remark}"


def _column_lines(name: str, column: ColumnPlan, remarks: list[str]) -> list[str]:
    comment = "# " + "".join(sign if sign.isprintable() else " " for sign in "; ".join(remarks))
    lines = [f"  {_flow(name)}: {braces(column)}"]
    if len(lines[0]) > _LINE:
        lines = ["  " + _key(name, gap="\n  ") + ":"]
        lines += [f"    {key}: {_flow(value)}" for key, value in column.stated().items()]
    if remarks and len(lines[0] + comment) <= _LINE:
        return [f"{lines[0]}  {comment}", *lines[1:]]
    return [f"  {comment}", *lines] if remarks else lines


def _key(name: str, gap: str = " ") -> str:
    """YAML has another form for keys of over 1,024 characters."""
    return _flow(name) if len(_flow(name)) < 1000 else f"? {_flow(name)}{gap}"


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, bool | int):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    word = str(value)
    if word.removeprefix("-").isdecimal() or word in ("yes", "no"):
        return word
    style = None if word.isprintable() else '"'
    listed = yaml.safe_dump([word], default_flow_style=True, default_style=style, allow_unicode=True, width=math.inf)
    return listed.strip()[1:-1]
