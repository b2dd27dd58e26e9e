"""The multiscale graph: embed vector-quantization prototypes, and interpolate the rows."""
