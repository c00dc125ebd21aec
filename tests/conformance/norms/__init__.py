"""The suite's part for norms and moments, in files named like those for convolutions."""
