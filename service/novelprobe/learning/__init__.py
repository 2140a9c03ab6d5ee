"""What training, evaluation and forensics all fit and export with."""
