import pytest
import yaml
from support.command import dcbm_command
from support.tiny import QUICK, TinyWorkspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("training"))
    workspace.train()
    return workspace


@pytest.fixture
def run(workspace):
    return lambda *arguments: dcbm_command(*arguments, "--workspace", workspace.path)


@pytest.fixture
def train(run, workspace, tmp_path):
    def train(*arguments, config=None):
        (tmp_path / "train.yaml").write_text(config or yaml.dump(QUICK), encoding="utf-8-sig", newline="\r\n")
        return run("train", "tiny", "--backbone", workspace.backbone, "--config", tmp_path / "train.yaml", *arguments)

    return train


def test_train_evaluate_promote_and_roll_back(run, train):
    trained = train("--name", "cells", "--alpha", 2, "--setting", "learning_rate=3e-3", "--promote", "--json").json
    assert trained["model"] == "cells@1"
    assert {"alpha": 2, "learning_rate": 0.003, "epochs": 8}.items() <= trained["config"].items()
    assert run("evaluate", "cells", "--json").json["label_accuracy"] > 0.9
    shown = run("evaluate", "cells").out
    assert all(words in shown for words in ("Guessing the commonest", "red barred", "north", "least-certain"))

    assert "dcbm promote cells@2" in train("--name", "cells", "--refit", "--keep-concepts", "colour,bar").out
    refused = run("promote", "cells@2")
    assert (refused.code, "--force" in refused.err) == (3, True)
    assert run("promote", "cells@2", "--force").out == "cells@2 is in production, in place of cells@1.\n"
    assert run("rollback", "cells", "--json").json["model"] == "cells@1"
    assert "refitted" in run("models", "cells").out


def test_plain_is_the_papers_method_but_for_what_is_given(train):
    config = train("--plain", "--json", config="epochs: 1\ndecoupler: none\nrectifier: bayes\n").json["config"]
    assert {"hidden_dim": 0, "correction_weight": 0, "calibrate": False, "epochs": 1}.items() <= config.items()


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        ((), "aplha: 1", "Did you mean 'alpha'"),
        ((), "alpha: 1\nalpha: 2", "line 2: 'alpha' is also on line 1"),
        ((), "alpha: [", "not valid YAML"),
        ((), "alpha: 0,5", "alpha cannot be '0,5'"),
        ((), "signs: {baar: {green: +}}", "Did you mean 'bar'"),
        (("--min-recall", "gren=0.9"), None, "Did you mean 'green'"),
        (("--min-recall", "green=90%"), None, "a fraction such as 0.9"),
        (("--setting", "workspace=elsewhere"), None, "Unknown training setting"),
        (("--name", "../up"), None, "cannot be a name"),
        (("--keep-concepts", "color"), None, "Did you mean 'colour'"),
    ],
)
def test_a_mistake_exits_2_and_leaves_the_workspace_as_it_was(workspace, train, arguments, config, message):
    before = sorted(workspace.path.rglob("*"))
    outcome = train(*arguments, config=config)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert sorted(workspace.path.rglob("*")) == before
