"""World Engine games on Kubernetes. These names need no cluster; the Pulumi ones are in `worldstack.components`."""

import lazy_loader

__version__ = "0.3.0"

# Each name in __init__.pyi is imported at its first use, so that no command waits for models that it never reads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
