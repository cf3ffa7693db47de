"""The stored documents. Start at build.py."""
