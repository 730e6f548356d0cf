"""`halprof doctor --verify`: our counts and times on a real GPU, beside those of other tools."""
