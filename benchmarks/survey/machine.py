"""What this machine can do, on all of its cores."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import CORES, timed


@dataclass(frozen=True)
class Machine:
    flops: float
    bytes_a_second: float
    start_seconds: float

    @classmethod
    def measure(cls) -> "Machine":
        square = np.ones((1536, 1536), np.float32)
        source, target = np.ones((2, CORES, 2**27 // CORES), np.uint8)
        with ThreadPoolExecutor(CORES) as pool:
            copying = timed(lambda: list(pool.map(np.copyto, target, source)), 4)[0]
        multiplying = timed(lambda: square @ square, 4)[0]
        starting = timed(lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True), 2)[0]
        return cls(2 * len(square) ** 3 / multiplying, source.nbytes / copying, starting)

    def limit(self, operations: float, n_bytes: float) -> tuple[str, float]:
        """Whichever of arithmetic and reading takes longer, and its seconds."""
        limits = {"arithmetic limit": operations / self.flops, "read limit": n_bytes / self.bytes_a_second}
        return max(limits.items(), key=lambda item: item[1])

    def __str__(self) -> str:
        return f"{CORES} cores, {self.flops / 1e9:.0f} GFLOP/s, {self.bytes_a_second / 1e9:.0f} GB/s"
