"""The fast lanes: other libraries that stand in for `tokenizers` where they are known to give its ids."""
