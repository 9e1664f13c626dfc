"""`python -m anyfloat`."""

import sys

from anyfloat.cli import main

if __name__ == "__main__":
    sys.exit(main())
