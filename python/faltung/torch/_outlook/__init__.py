"""Foresees a converted model's calls from its layers, so that its kernels compile side by side.

No module is called and no tensor is made. A wrong guess only compiles a kernel for nothing.
"""

from .outlook import look_out

__all__ = ["look_out"]
