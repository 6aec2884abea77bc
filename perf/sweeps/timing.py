"""Time and peak memory of calls and commands, and number formatting. Memory is read from Linux's /proc."""

import os
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from loky import cpu_count

type TableRow = dict[str, str]

# A median uses MIN_REPEATS calls unless they exceed MAX_SECONDS, and more while their total is under MIN_SECONDS.
MIN_REPEATS = 3
MAX_REPEATS = 25
MIN_SECONDS = 0.05
MAX_SECONDS = 0.3
PRINT_PEAK_KILOBYTES = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    """For a call, the peak rise of resident memory. For a command, the peak of its largest process."""
    value: Any
    """What the call returned, or the command's stderr."""


class Timer:
    """Measures wall time on all cores, or with `use_cpu_time` CPU time on one thread."""

    def __init__(self, use_cpu_time: bool, label_pattern: str = "") -> None:
        self.use_cpu_time = use_cpu_time
        self.threads = 1 if use_cpu_time else cpu_count()
        self.label_pattern = label_pattern

    def select_labels(self, labels: Iterable[str]) -> list[str]:
        """Return the labels that match `--only`."""
        return [label for label in labels if re.search(self.label_pattern, label)]

    def get_time(self) -> float:
        if not self.use_cpu_time:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def measure_median(self, function: Callable[..., object], *arguments: object) -> float:
        """Return the median seconds of repeated calls."""
        times: list[float] = []
        while sum(times) < (MAX_SECONDS if len(times) < MIN_REPEATS else MIN_SECONDS) and len(times) < MAX_REPEATS:
            start_time = self.get_time()
            function(*arguments)
            times.append(self.get_time() - start_time)
        return statistics.median(times)

    def measure_call(self, function: Callable[..., object], *arguments: object, **options: object) -> Usage:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the current resident size.
        start_megabytes, start_time = _read_peak_megabytes(), self.get_time()
        value = function(*arguments, **options)
        return Usage(self.get_time() - start_time, max(_read_peak_megabytes() - start_megabytes, 0.0), value)

    def run_command(self, *arguments: object, directory: Path | None = None, **environment: str) -> Usage:
        """Run a cfbench command in `directory`."""
        # A child's peak starts at the size of the process that forks it, so a small Python process does that.
        command = [sys.executable, "-c", PRINT_PEAK_KILOBYTES, sys.executable, "-m", "cfbench", *map(str, arguments)]
        start_time = self.get_time()
        process = subprocess.run(command, cwd=directory, env=os.environ | environment, capture_output=True, text=True)
        # Exit status 1 also results from a row that exceeds a rival's time_limit.
        if process.returncode not in (0, 1) or "Traceback" in process.stderr:
            sys.exit(process.stderr)
        return Usage(self.get_time() - start_time, int(process.stdout) / 1000, process.stderr)


def _read_peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def format_number(value: float) -> str:
    """Format with two significant digits, or as an integer from 10 upwards."""
    return f"{value:,.0f}" if value >= 10 else np.format_float_positional(value, 2, fractional=False, trim="-")
