"""Budgets, statistics, comparison and the baseline store."""
