"""Baseline and results files."""
