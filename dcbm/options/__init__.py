"""What a user may say about each step, once. Flags, Python keywords and `run` all come from these models."""
