"""What model files import from `torch.utils`."""

from tensorlib.utils import checkpoint as checkpoint
from tensorlib.utils import hooks as hooks
