"""Compares counts with the baseline's, and finds the call paths behind a change."""
