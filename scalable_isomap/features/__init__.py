"""Feature extraction: the steps between the input rows or signals and the embedded rows."""
