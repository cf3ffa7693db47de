"""From sources to documents to parts. Start at build.py."""
