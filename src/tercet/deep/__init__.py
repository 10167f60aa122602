"""Deep learning on PyTorch, with the extra `deep`.

The public names are listed in `__init__.pyi`. Importing this package imports none of them.
"""

from typing import Any

import lazy_loader

from tercet.core.extras import needing

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    with needing("deep"):
        return _find(name)
