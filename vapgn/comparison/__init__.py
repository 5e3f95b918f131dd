"""The parts of `vapgn compare`: distances, the scores of a pair, and those of two directories."""
