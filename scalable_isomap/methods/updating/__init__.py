"""Adding rows to a fitted model, without its earlier input."""
