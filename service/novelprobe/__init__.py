"""Tells, from an LLM's hidden states, whether its answer is memorized or novel."""
