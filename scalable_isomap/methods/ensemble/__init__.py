"""An ensemble of Isomap fits over several neighborhood sizes."""
