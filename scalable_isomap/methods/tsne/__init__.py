"""t-SNE, by openTSNE on the neighbor graph."""
