import sys

from tests.slurm.launch import main

sys.exit(main())
