"""Measures other git revisions of the project."""
