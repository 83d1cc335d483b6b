"""Explain an image classifier's behaviour in words, with proof."""

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use: torch alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
