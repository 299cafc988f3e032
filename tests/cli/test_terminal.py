import re
import sys
from dataclasses import replace

import pytest
from support.command import dcbm_command
from support.tiny import TinyWorkspace, picture
from tqdm import tqdm

from dcbm.cli.terminal import text_only_output
from dcbm.data.dataset import save_dataset

STEERING = "\x1b]0;title\x07\x1b[2J\x1b[8m\x9b2J\r\x08\u202e"
SHOWN = r"\x1b]0;title\x07\x1b[2J\x1b[8m\x9b2J\r\x08\u202e"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("terminal"))
    tiny = workspace.dataset
    odd = replace(
        tiny,
        name="odd",
        classes=[name + STEERING for name in tiny.classes],
        concepts=[*tiny.concepts[:4], replace(tiny.concepts[4], name="dot" + STEERING)],
        metadata={"site" + STEERING: tiny.metadata["site"]},
    )
    workspace.train(save_dataset(workspace.store, odd).reference)
    return workspace


def test_names_stay_text_in_tables_sentences_warnings_and_errors(workspace, tmp_path):
    (image := tmp_path / f"a{STEERING}.png").write_bytes(picture("green"))
    for arguments in (
        ("evaluate", "odd@1"),
        ("predict", "odd@1", image),
        ("predict", "odd@1", tmp_path / f"missing{STEERING}.png"),
        ("threshold", "odd@1", "--min-recall", f"green{STEERING}=0.999"),
    ):
        outcome = dcbm_command(*arguments, "--workspace", workspace.path)
        assert not re.search("[\x1b\x07\x9b\x08\u202e]|(?<=[a-zJ])\r", outcome.out + outcome.err), arguments
        assert SHOWN in outcome.out + outcome.err, arguments
    (answer,) = dcbm_command("predict", "odd@1", image, "--json", "--workspace", workspace.path).json
    assert answer["label"] == "green" + STEERING


def test_progress_bars_still_move_and_a_library_loses_only_its_colours(capsys):
    with text_only_output():
        with tqdm(total=1, desc="outer"), tqdm(total=1, desc="inner\x1b[2J"):
            pass
        print("\x1b[36m(worker)\x1b[0m ready", file=sys.stderr)
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("\router", "\rinner\\x1b[2J", "\x1b[A", "(worker) ready"))
