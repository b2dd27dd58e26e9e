"""Sparse multifrontal factorization, ordered by nested dissection."""
