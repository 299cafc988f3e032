"""Training a tiny default model, to see whether a device can."""

import torch

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.stack import train_together
from dcbm.method.core.trainer import Trainer
from dcbm.method.families import family_of


def training_problem(device: torch.device) -> str | None:
    """Why it cannot, with the fix. Two members are stacked, as those of a cross-fitted model are."""
    config = TrainConfig(epochs=10, hidden_dim=16, implicit_dim=4, correction_noise=0.1)
    with seeded(0):
        concepts = torch.randint(2, (128, 3), dtype=torch.int8)
        features = concepts.float() @ torch.randn(3, 16) + 0.1 * torch.randn(128, 16)
    rows = Rows(features, concepts[:, 0].long(), concepts, torch.arange(128) % 2)
    try:
        data, family = TrainingData(rows, rows, [*"ab"], [*"xyz"], []).to(device), family_of(config)
        trainers = [Trainer(family, own, config.of_member(member)) for member, own in enumerate(data.members)]
        train_together(trainers, config.epochs)
        scores = family.judge([[trainer.network for trainer in trainers]], data, config).scores()
    except Exception as error:  # a driver's, a compiler's or torch's own
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        return f"Training failed with {type(error).__name__}: {cause}. Install any program or header that it names."
    return None if (scores["label_accuracy"] or 0) > 0.8 else "It trains, but learns nothing. Replace the node."
