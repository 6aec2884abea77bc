import pytest
from cfbench_exact.trees import driver, hard_rows, planning


@pytest.fixture(params=["short_search", "hard_rows"])
def search_stage(request, monkeypatch):
    """With "hard_rows", small problems skip the short search, and several workers prove them by the decomposition."""
    if request.param == "hard_rows":
        monkeypatch.setattr(driver, "SHORT_SEARCH_NODES", 0.0)
        monkeypatch.setattr(hard_rows, "FIRST_INCUMBENT_SHARE", 0.0)
        monkeypatch.setattr(planning, "MAX_NODE_GROWTH", 1e4)
        monkeypatch.setattr(planning, "MIN_TRIAL_NODES", 1e9)
        monkeypatch.setattr(planning, "RELAXED_KINDS", ())
        monkeypatch.setattr(planning, "EXTRA_NODES", 1e7)
        monkeypatch.setattr(hard_rows, "HEURISTIC_SHARE", 0.0)
        monkeypatch.setattr(hard_rows, "NODES_PER_ROUND", 8.0)
        monkeypatch.setattr(hard_rows, "NODES_PER_WORKER", 50.0)
        monkeypatch.setattr(hard_rows, "MAX_WORKERS", 3)
    return request.param
