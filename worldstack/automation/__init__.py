"""The Python API: whatever a command does, a function here does too. A failure is a WorldstackError."""

import lazy_loader

# Each name in __init__.pyi is imported at its first use, so that a command which needs no Pulumi does not wait for it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
