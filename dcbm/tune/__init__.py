"""Sweeps, on Optuna and Ray Tune."""
