"""What the vectors show with no labels, and why."""
