"""The store: its keys, its entries and their file formats."""
