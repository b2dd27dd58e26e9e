"""Zarr stores: their layout, lock, schema and migrations."""
