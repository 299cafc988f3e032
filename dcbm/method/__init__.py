"""The mathematics: tensors in, tensors out. Needs only torch."""
