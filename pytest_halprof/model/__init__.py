"""Plain data: what was measured, what was decided, what is stored."""
