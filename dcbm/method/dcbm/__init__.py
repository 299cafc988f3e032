"""The default model, whose explicit head reads the concepts' values."""
