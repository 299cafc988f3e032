from dataclasses import asdict

import pytest

from dcbm.errors import DCBMError
from dcbm.training.settings import train_config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": -1}, "alpha cannot be -1.*greater than or equal to 0"),
        ({"beta": float("nan")}, "beta cannot be nan"),
        ({"learning_rate": "inf"}, "finite"),
        ({"epochs": 2.5}, "epochs cannot be 2.5.*integer"),
        ({"method": "jiont"}, "Did you mean 'joint'"),
        ({"optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"finetune": "some"}, "integer.*'all'"),
        ({"min_recall": {"a": 90}}, "up to 1"),
        ({"signs": {"bar": {"a": "up"}}}, r"'\+' or '-'"),
        ({"refit": True, "min_recall": {"a": 0.9}}, "Leave out refit"),
        ({"balance_concepts": False}, "head=logits"),
        ({"threshold_concepts": True}, "head=logits"),
        ({"method": "joint", "error_rate": 0.1}, "head=values"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(DCBMError, match=message):
        train_config(settings)


def test_searching_a_setting_of_the_other_head_does_not_choose_that_head():
    with pytest.raises(DCBMError, match="head=logits"):
        train_config({}, searched=["correction_weight"])


@pytest.mark.parametrize("settings", [{}, {"head": "logits"}, {"method": "cme"}])
def test_all_settings_of_a_model_can_be_given_again(settings):
    config = train_config(settings)
    assert train_config(asdict(config)) == config
