"""On other accelerators: a dispatch mode sees the ops, and a table says what each one copies."""
