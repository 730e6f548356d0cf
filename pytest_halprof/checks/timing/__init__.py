"""Whether a time has changed, on a machine whose speed changes too."""
