import os
import sys

# `python -m` puts the working directory on the path, where a file that a model wrote could stand in for a library.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from abreast.cli import main

sys.exit(main())
