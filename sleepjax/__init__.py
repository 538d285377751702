"""Bandits with sleeping experts, feedback graphs and abstention, simulated in JAX."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
