"""The parts that know pytest."""
