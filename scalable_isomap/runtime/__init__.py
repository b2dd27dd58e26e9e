"""Array storage and task execution. No other layer decides where arrays live or tasks run."""
