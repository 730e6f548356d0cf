"""The CuPy back end. Its tap must be set before CuPy's core is imported."""
