"""DCBM beside its baselines, each tuned alike."""
