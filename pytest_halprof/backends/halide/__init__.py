"""The Halide back end. `names`, `report` and `timeline` work without Halide."""
