"""The default recipe: `verbatim` and `watch`, learned from what the model really recites."""
