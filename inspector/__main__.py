"""`python -m cudagraph_inspector`, which is how `torchrun -m` starts it."""

import sys

from .frontends.cli import main

sys.exit(main())
