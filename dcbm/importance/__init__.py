"""Which concepts matter to a stored model: banks, tests and their records."""
