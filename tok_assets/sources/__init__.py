"""Finding files, and reading each format into batches of documents."""
