"""The neighbor graph: its components, landmarks, shortest paths and short circuits."""
