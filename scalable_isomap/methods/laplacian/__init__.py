"""Laplacian eigenmaps."""
