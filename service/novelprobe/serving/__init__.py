"""Runs audits and generations on an engine, with their cache, admission and metrics."""
