import pytest
import torch
from support.tiny import SMALL, synthetic_problem

from dcbm.method.core.config import TrainConfig
from dcbm.method.paper.ensemble import Ensemble
from dcbm.training.run import TrainingRun


@pytest.mark.parametrize("method", ["joint", "cbm-auc", "standard"])
def test_its_answer_is_the_mean_of_its_members_also_after_corrections(method):
    problem = synthetic_problem(rows=90)
    members = [TrainingRun(None, TrainConfig(**SMALL, method=method, seed=seed), problem).fitted() for seed in (0, 1)]
    for told in (None, problem.val.concepts)[: 1 + members[0].decides_by_concepts]:
        one, two, both = (model.predict(problem.val.features, told) for model in (*members, Ensemble(members)))
        assert not one.logits.allclose(two.logits)
        torch.testing.assert_close(both.logits, (one.logits + two.logits) / 2)
        torch.testing.assert_close(both.concept_logits, (one.concept_logits + two.concept_logits) / 2)
        assert both.labels.equal(both.logits.argmax(1))
