import sys

from wdsbuild.cli import main

sys.exit(main())
