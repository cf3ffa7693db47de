"""Folders of text to exact, current token arrays."""
