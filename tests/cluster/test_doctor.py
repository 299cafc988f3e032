import pytest
import torch
from support.command import dcbm_command

import dcbm
from dcbm.method.core import devices


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU that works")
def test_a_reserved_gpu_that_does_not_compute_is_an_error_unless_the_cpu_was_asked_for(monkeypatch):
    monkeypatch.setattr(devices, "_reserved", None)
    with pytest.raises(dcbm.DCBMError, match=r"torch cannot use the GPU of .*(driver|build for CUDA)"):
        devices.use_reserved(0.25)
    monkeypatch.setenv("DCBM_DEVICE", "cpu")
    assert devices.use_reserved(0.25).type == "cpu"


def test_the_doctor_gives_each_fault_its_fix_and_makes_no_workspace(store, monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 65536))
    assert dcbm_command("doctor", "--workspace", store.root).code == 0
    assert not store.root.exists()
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 8192))
    outcome = dcbm_command("doctor", "--workspace", store.root)
    assert (outcome.code, outcome.err) == (2, "Error: 1 check failed. Each has its fix above.\n")
    assert "FAILED  open files  up to 8,192" in outcome.out
    assert "ulimit -n 65536" in outcome.out
