"""`python -m scalable_isomap` is the scalable-isomap command."""

import sys

from scalable_isomap.cli import main

if __name__ == "__main__":
    sys.exit(main())
