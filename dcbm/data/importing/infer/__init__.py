"""The second stage: a table to a plan, and the questions that it leaves open. `inference.infer_plan` is the way in."""
