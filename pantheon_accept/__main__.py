import sys

from pantheon_accept.cli import main

sys.exit(main())
