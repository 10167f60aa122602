"""What is good: losses, and the penalties that add to them. They see scores, never a model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
