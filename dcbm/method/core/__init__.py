"""What every family shares: rows, attributes, losses, the training loop, and what a fitted model must offer."""
