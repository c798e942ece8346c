"""The handle that registering a hook returns."""

from tensorlib._core.publishing import publish as _publish
from tensorlib.nn._modules.hooks import RemovableHandle

__all__ = ["RemovableHandle"]

_publish(__name__)
