"""Analyses a collection of texts or images through its embeddings."""
