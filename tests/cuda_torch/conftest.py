import keep_torch  # noqa: F401
