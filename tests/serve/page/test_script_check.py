"""The check of the page's JavaScript that `make lint` runs, on a copy of the page."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
STATIC = "dcbm/serve/page/static"

pytestmark = pytest.mark.skipif(not (ROOT / "node_modules").is_dir(), reason="needs what `make lint` installs")


@pytest.fixture
def check(tmp_path):
    """Writes one script, or removes it if it has no text, and runs the check."""
    for folder in (".ci", STATIC):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("biome.json", "tsconfig.json"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")

    def check(name, text):
        script = tmp_path / STATIC / name
        if text is None:
            script.unlink()
        else:
            script.write_text(text)
        done = subprocess.run([tmp_path / ".ci" / "check-page"], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return check


def test_a_sound_new_file_passes_although_it_imports_a_spared_one(check):
    code, said = check("new.js", 'import { say } from "./dom.js";\n\nsay(document.body, "Hello");\n')
    assert code == 0, said


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("new.js", "export const size = document.title.lenght;\n", "TS2551"),
        ("new.js", 'export const isHome = document.title == "Home";\n', "noDoubleEquals"),
        ("dom.js", "export const = ;\n", "TS1134"),
        ("dom.js", None, "no longer exist"),
    ],
    ids=["type error", "lint error", "syntax error in a spared file", "spared file that is gone"],
)
def test_a_fault_fails_the_check(check, name, text, complaint):
    code, said = check(name, text)
    assert (code, complaint in said) == (1, True), said
