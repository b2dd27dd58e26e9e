"""The embedding methods, one package each, and the pipeline that they share."""
