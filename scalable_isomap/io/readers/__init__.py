"""One module for each input format, listed in `registry.py`."""
