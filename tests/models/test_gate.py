from dataclasses import replace

import numpy as np
import pytest
from support.tiny import QUICK, TinyWorkspace

import dcbm
from dcbm.data.dataset import save_dataset
from dcbm.errors import PromotionRefusedError
from dcbm.method.config import TrainConfig
from dcbm.models.bundles import save_bundle
from dcbm.training.fit import fit
from dcbm.training.tasks import prepare_task


def test_a_version_that_is_as_good_overall_and_loses_one_slice_is_refused(tmp_path):
    workspace = TinyWorkspace(tmp_path)
    colours = workspace.dataset.concept_values[:, :3].argmax(1)
    truth = replace(
        workspace.dataset,
        name="sites",
        metadata={"site": [["big", "small"][colour == 2] for colour in colours.tolist()]},
    )
    # The first version learnt that green is blue, and the second that blue is green.
    for mistaken, taken_for in ((2, 3), (3, 2)):
        labels = np.where(truth.labels == mistaken, taken_for, truth.labels)
        task = prepare_task(workspace.store, save_dataset(workspace.store, truth).reference, workspace.backbone)
        config = TrainConfig(**QUICK, method="standard")
        save_bundle("sites", task, config, fit(replace(task, dataset=replace(task.dataset, labels=labels)), config))
    dcbm.promote("sites@1", workspace=workspace.path)
    with pytest.raises(PromotionRefusedError, match="clearly worse than sites@1 where site is small"):
        dcbm.promote("sites@2", workspace=workspace.path)
