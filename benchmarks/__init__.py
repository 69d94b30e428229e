"""Races between jaxcons and its peers at equal accuracy. Run `python -m benchmarks`."""
