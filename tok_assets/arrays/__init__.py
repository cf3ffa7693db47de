"""The stages that write arrays: tokens, counts, the rank map and the adaptive arrays."""
