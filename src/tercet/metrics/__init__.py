"""Performance measures, with scikit-learn's names and meanings. Each takes `sample_weight`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
