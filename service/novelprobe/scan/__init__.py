"""Finds the passages of your documents that a model has memorized."""
