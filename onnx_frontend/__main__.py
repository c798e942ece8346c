"""`python -m onnx_frontend` is the `tensorlib` command."""

import sys

from onnx_frontend._cli import main

if __name__ == "__main__":
    sys.exit(main())
