"""Recipes that take a model to a probe bundle."""
