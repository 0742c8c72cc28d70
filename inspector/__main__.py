"""The entry point of `python -m cudagraph_inspector`, which `torchrun -m` also uses."""

import sys

from .frontends.cli import main

sys.exit(main())
