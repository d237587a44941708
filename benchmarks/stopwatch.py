"""Run a command and write what it took to the file `figures`.

This is a process of its own because a child's peak memory starts at that of its parent.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
wall = time.perf_counter() - start
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open("figures", "w") as figures:  # noqa: PTH123
    print(wall, usage.ru_utime + usage.ru_stime, peak / 1e6, file=figures)
sys.exit(os.waitstatus_to_exitcode(status))
