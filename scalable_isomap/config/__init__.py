"""The declaration of each parameter, flag and job key. This package imports no NumPy."""
