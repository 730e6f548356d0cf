"""Which of the user's functions is running, on each thread."""
