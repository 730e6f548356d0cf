"""Counts what each call path causes, call by call."""
