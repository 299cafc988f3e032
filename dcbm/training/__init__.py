"""From a dataset to a fitted model."""
