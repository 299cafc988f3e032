"""For tests of sweeps: small definitions, and a driver that needs no Ray."""

import torch

from dcbm.tune.files import load_definition
from dcbm.tune.worker import DeviceData, JobRunner

SMALL = {"epochs": 4, "hidden_dim": 16, "implicit_dim": 4, "head": "logits", "decoupler": "none", "rectifier": "bayes"}


def small_sweep(**keys):
    """The keys of a sweep file."""
    train = SMALL | keys.pop("train", {})
    space = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    return {"trials": 3, "space": space, "selection": {"seeds": 1}, "train": train} | keys


def small_definition(**keys):
    return load_definition(small_sweep(**keys))


def steps(sweep, conclusion=None):
    """Run the sweep's jobs here, one at a time, and yield each job with each of its reports."""
    data = DeviceData(sweep.sweep_data, torch.device("cpu"))
    for order in filter(None, sweep.stream(conclusion)):
        training, goes_on = JobRunner(data, order.job), True
        while goes_on:
            report = training.step()
            goes_on = order.on_report(report)
            yield order.job, report
