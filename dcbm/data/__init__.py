"""Datasets and their images."""
