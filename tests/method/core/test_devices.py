import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dcbm.method import rehearsal
from dcbm.method.core.devices import gpu_problem


class OuterProducts(TorchDispatchMode):
    """Those that torch hands to Triton on a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.count += function is torch.ops.aten.bmm.default and arguments[0].shape[2] == 1
        return function(*arguments, **(options or {}))


def test_stacked_training_of_the_default_model_needs_no_compiler():
    with OuterProducts() as seen:
        assert rehearsal.training_problem(torch.device("cpu")) is None
    assert seen.count == 0


def test_a_device_that_cannot_train_is_reported_with_the_cause(monkeypatch):
    def fail(*_):
        raise FileNotFoundError("Python.h: No such file")

    monkeypatch.setattr(rehearsal, "train_together", fail)
    assert "FileNotFoundError: Python.h: No such file" in rehearsal.training_problem(torch.device("cpu"))


@pytest.mark.parametrize(
    ("error", "advice"),
    [("CUDA error: no kernel image is available", "none for this GPU's sm_70"), ("Found no driver", "580 or later")],
)
def test_an_old_gpu_is_told_from_a_missing_driver(monkeypatch, error, advice):
    def fail(*_, **__):
        raise RuntimeError(error)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    assert advice in gpu_problem()
