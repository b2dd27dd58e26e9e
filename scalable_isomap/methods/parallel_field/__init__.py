"""Parallel field embedding."""
