"""The layout of the HDF5 files, on numpy and h5py alone."""
