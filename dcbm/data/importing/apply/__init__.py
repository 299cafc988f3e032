"""The third stage: a table and a plan to a dataset. `dataset.apply_plan` is the way in."""
