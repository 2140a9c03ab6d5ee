"""Users' files: containers give rows, log formats give conversations, and writers give rows back."""
