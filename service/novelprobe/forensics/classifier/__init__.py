"""Fits, tests and exports the classifier."""
