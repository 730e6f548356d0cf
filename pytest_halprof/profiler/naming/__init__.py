"""Which variable holds the buffer that a copy moves."""
