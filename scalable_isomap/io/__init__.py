"""Users' data in, results out."""
