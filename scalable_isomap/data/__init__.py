"""The row interface that every stage reads, with array adapters, views and provenance."""
