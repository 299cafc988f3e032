"""The training loop, and what is chosen after it."""
