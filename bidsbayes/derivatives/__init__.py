"""The store that owns the output folder: its records, its files, and the one way to replace them."""
