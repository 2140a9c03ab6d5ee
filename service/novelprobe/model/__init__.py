"""Finds a model, renders its prompts, and says what a reader of its states is."""
