"""All that touches Ray Tune."""
