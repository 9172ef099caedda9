"""A model's directory: its snapshots, and the metadata files stored with them."""
