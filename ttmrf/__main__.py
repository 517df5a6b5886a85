"""``python -m ttmrf``."""

import sys

from ttmrf.cli import main

if __name__ == "__main__":
    sys.exit(main())
