"""PyTorch: a dispatch mode sees its ops, and the func tracker its modules."""
