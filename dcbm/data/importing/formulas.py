"""Formulas that no spreadsheet program has calculated. Scripts leave their results empty, or 0."""

import re
import zipfile
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

_FORMULA = re.compile(rb'<c r="([A-Z]+[0-9]+)"([^>]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?')


def uncalculated_cells(path: Path, sheet: str) -> list[str]:
    """Their addresses, such as C2. Only xlsx files are searched."""
    if path.suffix.lower() not in (".xlsx", ".xlsm") or not zipfile.is_zipfile(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            workbook = archive.read("xl/workbook.xml")
            cells = archive.read(_part_of(sheet, workbook, archive.read("xl/_rels/workbook.xml.rels")))
    except (KeyError, StopIteration, ElementTree.ParseError):  # laid out otherwise than scripts do it
        return []
    placeholders = (b"", b"0") if b'fullCalcOnLoad="1"' in workbook else (b"",)
    return [
        address.decode()
        for address, attributes, result in _FORMULA.findall(cells)
        if result in placeholders and b't="str"' not in attributes
    ]


def _part_of(sheet: str, workbook: bytes, relations: bytes) -> str:
    about = next(e for e in ElementTree.fromstring(workbook).iterfind(".//{*}sheet") if e.get("name") == sheet)
    link = next(value for key, value in about.attrib.items() if key.endswith("}id"))
    target = next(e.attrib["Target"] for e in ElementTree.fromstring(relations) if e.get("Id") == link)
    return str(PurePosixPath("/xl", target)).lstrip("/")
