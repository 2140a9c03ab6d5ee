"""Verbatim matching against a corpus: the ground truth for what counts as recitation."""
