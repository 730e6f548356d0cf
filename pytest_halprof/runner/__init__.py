"""Which calls to make, and when to stop."""
