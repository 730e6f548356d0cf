"""The fixture, markers, settings and other parts that know pytest."""
