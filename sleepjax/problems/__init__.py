"""The problems that learners play: losses, availability and feedback graphs, and abstention on data."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, submodules=["instances"])[0]
