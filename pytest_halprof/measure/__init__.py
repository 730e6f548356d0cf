"""Runs a callable in rounds and turns what the back ends see into a profile."""
