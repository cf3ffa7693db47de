"""The HDF5 files: their layout, and the stages that write them."""
