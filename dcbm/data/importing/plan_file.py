"""A plan as YAML for people to edit. Every value is read as text, so that no and 007 stay what a cell would be."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from pydantic import ValidationError

from dcbm.common.yaml_files import Place, as_yaml, read_document
from dcbm.data.importing.plan import ColumnPlan, ListKey, Plan
from dcbm.data.spelling import clean
from dcbm.errors import DCBMError, unknown_name

HOW_TO_EDIT = "To get the plan, add --dry-run --write-plan plan.yaml. Edit that file, and import with --plan plan.yaml."

_LINE = 110
_TITLE = "# What each column means. Edit this file, and import with --plan."
_LEGEND = """\
# role: image, label, split, subject, reader, concept, input (known beforehand), metadata (a slice) or ignore
# A label of grades has   ordered: true   and, unless they are numbers,   values: [mild, moderate, severe]
# A concept has one of   yes: [1], no: [-1]   values: [mild, severe], ordered: true   separator: ','   bins: [40, 60]"""
# What another YAML tool makes of the keys yes and no.
_COLUMN_KEYS = {"true": "yes", "false": "no"}


def read_plan(path: Path) -> Plan:
    if not path.is_file():
        raise DCBMError(f"There is no plan {path}. Write one with --write-plan.")
    document = read_document(path, _spell_key)
    if document.content is None:  # as a failed save leaves it, which must not cost the stored plan
        raise DCBMError(f"{path} is empty. To have every column guessed afresh, write `columns: {{}}` in it.")
    try:
        return Plan.model_validate(_written_out(document.content, ()))
    except ValidationError as error:
        raise DCBMError(_explain(error.errors()[0], document.lines, path)) from None


def _spell_key(key: str, place: Place) -> str:
    return _COLUMN_KEYS.get(clean(key), clean(key)) if len(place) == 2 else clean(key)


def _written_out(value: Any, place: Place) -> Any:
    """A column may be given by its role alone, and a key with nothing after it takes its default."""
    if isinstance(value, list):
        return [_written_out(item, (*place, position)) for position, item in enumerate(value)]
    if not isinstance(value, dict):
        return value or ""
    mapping = {}
    is_renaming, is_columns = len(place) == 3, place in (("columns",), ("class_columns",))
    for key, item in value.items():
        # An unknown key stays to be reported, as in {role:concept} without the space.
        is_unknown = key not in (ColumnPlan if len(place) == 2 else Plan).model_fields
        if is_columns and isinstance(item, str | None):
            mapping[key] = {"role": item or ""}
        elif item is not None or is_renaming or is_unknown:
            mapping[key] = _written_out(item, (*place, key))
    return mapping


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
    if place[:1] in (("range",), ("windowless_range",)):
        return f"{where}: {place[0]} takes two numbers, for black and white, such as [0, 4095]."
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
    lines += [f"sheet: {as_yaml(plan.sheet)}"] if plan.sheet is not None else []
    lines += [
        _setting("header_rows", plan.header_rows, "2", "if a row of titles is above the names of the columns"),
        f"unknown: {as_yaml(plan.unknown)}  # words that mean unknown in every concept, besides ?, NA and the like",
        f"blank: {plan.blank}  # or no: what a blank means where a column of yes and no does not say",
        _setting("repeated_rows", plan.repeated_rows, "findings", "or readings: what several rows of one image are"),
        _setting("range", plan.range, "[0, 4095]", "black and white, in images of more than 8 bits"),
        _setting("channels", plan.channels, "[1, 2, 3]", "a TIFF's bands or pages to show as red, green and blue"),
    ]
    seldom = {
        "windowless_range": "like range, where a file has no DICOM window",
        "accept": "what is meant so, about the images",
        "inside": "the values of a mask that are inside it",
    }
    lines += [_setting(key, getattr(plan, key), "", remark) for key, remark in seldom.items() if getattr(plan, key)]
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
    return f"`{as_yaml({name: column.stated()}, block_levels=1)}`"


def braces(column: ColumnPlan) -> str:
    return as_yaml(column.stated())


def _setting(key: str, value: object, example: str, remark: str) -> str:
    return f"# {key}: {example}  # {remark}" if value is None else f"{key}: {as_yaml(value)}  # {remark}"


def _column_lines(name: str, column: ColumnPlan, remarks: list[str]) -> list[str]:
    comment = "# " + "".join(sign if sign.isprintable() else " " for sign in "; ".join(remarks))
    line = indent(as_yaml({name: column.stated()}, block_levels=1), "  ")
    lines = (line if len(line) <= _LINE else indent(as_yaml({name: column.stated()}, block_levels=2), "  ")).split("\n")
    if remarks and len(lines[0] + comment) <= _LINE:
        return [f"{lines[0]}  {comment}", *lines[1:]]
    return [f"  {comment}", *lines] if remarks else lines
