"""Eigensolvers and factorizations. They know nothing of embeddings."""
