"""Fitting, evaluating, storing and promoting models."""
