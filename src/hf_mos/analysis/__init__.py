"""Evaluation against listeners, comparisons, and their tables and reports."""
