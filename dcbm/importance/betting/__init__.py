"""Betting tests of concept importance: arrays in, arrays out."""
