"""`python -m ipjax`, the same as the `ipjax` command."""

import sys

from ipjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
