"""From the arrays to a training loop. Reading needs numpy and h5py alone. See docs/training.md."""
