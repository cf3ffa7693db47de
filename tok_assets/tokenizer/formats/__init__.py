"""The forms in which tokenizers are published. Each module turns one of them into the JSON of format 1.0."""
