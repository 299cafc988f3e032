"""One replica's work, without HTTP or Ray."""
