"""Evaluation specs: each task's trials and the limits on their metrics."""
