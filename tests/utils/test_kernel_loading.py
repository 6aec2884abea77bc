import subprocess
import sys

PROGRAM = """
import sys
import numpy as np
import cfbench

@cfbench.kernel
def use_runtime_symbols(text):
    return np.ones(3).sum(), hash(text), np.exp(np.random.random()) >= 1

assert use_runtime_symbols("a text") == (3.0, hash("a text"), True)
print(sum(use_runtime_symbols.stats.cache_hits.values()), "numba.np.polynomial.polynomial_core" in sys.modules)
"""


def test_cached_kernel_runs_without_the_compiler_registries(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    outputs = [subprocess.check_output([sys.executable, program], text=True).split() for _ in range(2)]
    assert outputs == [["0", "True"], ["1", "False"]]
