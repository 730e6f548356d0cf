"""Pages that are one file each, and fetch nothing."""
