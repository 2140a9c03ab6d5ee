"""Reads a collection, and turns it into vectors."""
