"""Sweeps and comparisons on Ray Tune and Optuna."""
