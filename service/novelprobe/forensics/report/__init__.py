"""Says and draws what an analysis found."""
