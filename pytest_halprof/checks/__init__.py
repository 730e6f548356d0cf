"""Budgets and the comparison with a baseline. `evaluate` makes every verdict."""
