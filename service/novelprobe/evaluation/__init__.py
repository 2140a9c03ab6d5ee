"""Measures probes on held-out answers, beside baselines."""
