"""Hooks into device libraries. A back end syncs and emits events, nothing else."""
