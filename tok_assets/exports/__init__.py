"""The arrays in the file formats of other trainers. `run.export` is the way in."""
