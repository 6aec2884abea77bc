import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.toy_project"]

# Each core already runs one test process, and oversubscribed OpenMP and BLAS threads spin while they wait.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
    os.environ[variable] = "1"
# The imported libraries hold millions of objects, which every full garbage collection would traverse.
gc.set_threshold(100_000)

# These start first, so that no process is left with a long file at the end.
SLOW_PATHS = ("tests/execution", "tests/test_", "tests/testing", "tests/tuning", "tests/results", "tests/plugins/exact")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_PATHS))


@pytest.fixture(scope="session")
def shared():
    """The directory of data files and expected numbers that may not be redistributed."""
    if "CFBENCH_TEST_DATA" in os.environ:
        directory = Path(os.environ["CFBENCH_TEST_DATA"])
        assert (directory / "focus-paper").is_dir(), f"CFBENCH_TEST_DATA={directory} has no focus-paper directory"
        return directory
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "focus-paper").is_dir():
        pytest.skip("the FOCUS authors' data and models are not beside the checkout")
    return directory
