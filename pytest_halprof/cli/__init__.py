"""The `halprof` command."""
