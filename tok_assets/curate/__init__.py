"""Selections of a corpus's documents: filters, duplicates and contamination. No text is copied."""
