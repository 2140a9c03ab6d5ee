"""Engines run the hosted model and hand its hidden states to readers."""
