"""Verdicts, policy, cache and metrics. Knows neither HTTP nor torch."""
