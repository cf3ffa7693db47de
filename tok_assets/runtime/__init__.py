"""Workers, Dask, files, progress, and all tuning of the operating system."""
