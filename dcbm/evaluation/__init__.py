"""How well a stored model does."""
