"""Turns what the back ends report into figures for each func, kernel and buffer."""
