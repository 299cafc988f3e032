"""Datasets, images, backbones and features."""
