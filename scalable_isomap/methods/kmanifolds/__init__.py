"""K-manifolds clustering."""
