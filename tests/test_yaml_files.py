import pytest
from support.command import dcbm_command

from dcbm.common.yaml_files import read_mapping


def multiplying_aliases(levels):
    lists = [f"&a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, levels)]
    return f"alpha: [&a0 [x, x, x, x, x, x, x, x, x], {', '.join(lists)}]"


TOO_MUCH = {
    "aliases of aliases": (multiplying_aliases(7), "limit of 200,000 values"),
    "aliases of a long word": (f"alpha: [&a {'x' * 20_000}{', *a' * 600}]", "10,000,000 characters"),
    "an alias of itself": ("alpha: &a [*a]", "nested more than 10 levels"),
    "brackets": (f"alpha: {'[' * 5000}{']' * 5000}", "nested more than 10 levels"),
    "dashes": (f"alpha:\n{'- ' * 5000}x", "nested more than 10 levels"),
    "bytes": ("#" * 10_000_001, "limit of 10,000,000 bytes"),
    "an escape past Unicode": ('alpha: "\\UFFFFFFFF"', "not valid YAML"),
    "half a character": ('alpha: "\\ud800"', "is no character"),
}


@pytest.mark.parametrize("command", ["train", "sweep", "import"])
@pytest.mark.parametrize("kind", TOO_MUCH)
def test_every_command_refuses_a_file_past_the_limits(command, kind, tmp_path):
    (text, message), file, table = TOO_MUCH[kind], tmp_path / "given.yaml", tmp_path / "table.csv"
    file.write_text(text)
    table.write_text("image,label\na.png,cat\n")
    arguments = (table, "--name", "pets", "--plan") if command == "import" else ("pets", "--config")
    outcome = dcbm_command(command, *arguments, file, "--workspace", tmp_path / "workspace")
    assert outcome.code == 2
    assert len(outcome.err) < 500
    assert message in outcome.err
    assert "given.yaml" in outcome.err


def test_an_ordinary_alias_is_written_out_and_values_stay_text(tmp_path):
    (file := tmp_path / "given.yaml").write_text("a: &same [007, no, 'null']\nb: *same\nnull:\n", encoding="utf-16")
    assert read_mapping(file) == {"a": ["007", "no", "null"], "b": ["007", "no", "null"], "null": None}
