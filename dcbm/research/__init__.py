"""Comparisons with baselines, and the paper's experiments."""
