"""Tests that may be read after every image or review, without raising their rate of false alarms. They take arrays."""
