"""Measure a bundle against the float model that it was exported from."""
