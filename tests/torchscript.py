"""TorchScript's functions, which torch has withdrawn from `torch.jit`. The files that they made remain."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load
from torch.jit._trace import trace

__all__ = ["freeze", "load", "script", "trace"]
