"""The paper's model, whose explicit head reads the concepts' logits, and the baselines."""
