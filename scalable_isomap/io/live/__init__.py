"""Reading a live table, whose lines must be answered as they arrive."""
