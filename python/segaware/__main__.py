"""`python -m segaware`, which is the `segaware` program."""

import sys

from segaware.cli import main

sys.exit(main())
