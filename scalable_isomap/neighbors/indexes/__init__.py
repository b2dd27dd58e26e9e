"""One module for each nearest-neighbor index."""
