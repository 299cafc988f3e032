"""The examples in today's manual and in each release's, and generated files with the names that they use.

To keep today's examples at a release: PYTHONPATH=tests python -m support.manual VERSION
"""

import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
from support.grades import write_readings
from support.moles import write_moles
from support.tiny import picture

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
RELEASES = ROOT / "tests" / "release"

_COLOURS = {"typical": "green", "atypical": "red", "absent": "blue"}


def manuals():
    """The text of each page by its name, for today and then for each release, the newest first."""
    found = {"today": {page.stem: page.read_text() for page in PAGES}}
    for file in sorted(RELEASES.glob("examples-*.md"), reverse=True):
        _, *parts = re.split(r"^## (.+)$", file.read_text(), flags=re.MULTILINE)
        found[file.stem.removeprefix("examples-")] = dict(zip(parts[::2], parts[1::2], strict=True))
    return found


def blocks(page, *languages):
    """`page` is a path or its text."""
    text = page if isinstance(page, str) else page.read_text()
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def commands(text, program="dcbm"):
    """The arguments of each line that calls `program`."""
    lines = re.findall(rf"^(?:\$ )?(?:\S*/)?{program} (.*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def write_lesions(folder, benign=("nevus",)):
    """The tutorial's table and photos. Rows that are no melanoma take the `benign` labels in turn."""
    (folder / "photos").mkdir(exist_ok=True)
    with (folder / "lesions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "diagnosis", "patient", "clinic", "veil", "network"])
        for row in range(120):
            path, network, veil = f"photos/{row:03}.jpg", list(_COLOURS)[row % 3], row % 4 == 0
            (folder / path).write_bytes(picture(_COLOURS[network], bar=veil, seed=row))
            diagnosis = "melanoma" if network == "atypical" else benign[row // 3 % len(benign)]
            clinic = ["north", "south"][row // 60]
            table.writerow([path, diagnosis, f"P{row // 2}", clinic, "yes" if veil else "no", network])


def write_clinical_workbook(folder):
    """The worked example of docs/data.md, with the plan as that page prints it."""
    margins = ["angular&indistinct", "indistinct", "spiculated&angular", "angular"]
    book = openpyxl.Workbook()
    book.active.append(
        [
            "CaseID",
            "Image_filename",
            "Mask_tumor_filename",
            "Age",
            "Shape",
            "Margin",
            "Halo",
            "BIRADS",
            "Classification",
        ]
    )
    (folder / "scans").mkdir()
    for row in range(48):
        name, age = f"case{row + 1:03}", "not available" if row % 7 == 1 else 30 + row
        (folder / "scans" / f"{name}.png").write_bytes(picture(seed=2000 + row))
        if row % 24 == 2:
            findings = ["not applicable"] * 3 + [1, "normal"]
        elif row % 2:
            findings = [["oval", "round"][row % 3 == 0], "circumscribed", "no", [2, 3, "4a"][row % 3], "benign"]
        else:
            margin = f"not circumscribed - {margins[row // 2 % 4]}"
            findings = ["irregular", margin, ["yes", "no"][row % 3 == 1], ["4c", 5][row % 4 // 2], "malignant"]
        book.active.append([row + 1, f"{name}.png", f"{name}_tumor.png", age, *findings])
    book.save(folder / "clinical.xlsx")
    (folder / "plan.yaml").write_text(blocks(ROOT / "docs" / "data.md", "yaml")[0][1])


def write_graded_table(folder):
    """The tutorial's readings, with the plan as it prints it."""
    write_readings(folder, measured=True)
    (folder / "grades.yaml").write_text(blocks(ROOT / "docs" / "tutorial.md", "yaml")[0][1])


def write_other_files(folder):
    shutil.copytree(ROOT / "tune", folder / "tune")
    write_clinical_workbook(folder)
    write_graded_table(folder)
    write_moles(folder)
    (folder / "todo.csv").write_text("image,ward,veil,network\nphotos/001.jpg,3,yes,\nphotos/002.jpg,7,,\n")
    (folder / "new-photos").mkdir()
    (folder / "new-photos" / "1.jpg").write_bytes(picture(seed=1000))
    (folder / "photo.jpg").write_bytes(picture(seed=1001))
    (folder / "phrases.txt").write_text("a red square\na blue circle\n")
    marks = (f"photos/{row:03}.jpg,veil,0.5,0.3\n" for row in range(0, 120, 8))
    (folder / "marks.csv").write_text("image,concepts,x,y\n" + "".join(marks))
    (folder / "map.csv").write_text("blue nevus,nevus\nother,\n")
    with (folder / "lesions.csv").open() as file:
        answers = [
            [row["veil"] == "yes", *(row["network"] == kind for kind in _COLOURS)] for row in csv.DictReader(file)
        ]
    np.save(folder / "embeddings.npy", np.random.default_rng(0).normal(answers, 0.2))
    letters = (f"photos/{row:03}.jpg,{'aA'[row % 2]},{row % 4 // 2}\n" for row in range(120))
    (folder / "letters.csv").write_text("image,label,serif\n" + "".join(letters))


def freeze(version):
    parts = [f"# The examples in the manual of release {version}\n"]
    for name, page in manuals()["today"].items():
        if examples := blocks(page, "sh", "console", "python", "yaml"):
            parts += [f"## {name}\n", *(f"```{language}\n{text}```\n" for language, text in examples)]
    with (RELEASES / f"examples-{version}.md").open("x") as file:  # never over a release's
        file.write("\n".join(parts))


if __name__ == "__main__":
    freeze(sys.argv[1])
