"""Isomap and Landmark MDS."""
