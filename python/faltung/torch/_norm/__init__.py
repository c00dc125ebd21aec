"""Norms under PyTorch, with their activation and residual."""
