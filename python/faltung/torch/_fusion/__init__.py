"""Fuses the children of a plain nn.Sequential, where nothing can observe it."""
