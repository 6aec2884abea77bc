import numpy as np
import pytest
from cfbench_focus.search import Search


@pytest.fixture
def executed_runs(monkeypatch):
    """The (RunSpec, row mask) of each run that a search executes."""
    executed, evaluate_specs = [], Search.evaluate_specs

    def record_runs(search, specs, rows):
        executed.extend((spec, np.isin(np.arange(len(search.points)), rows)) for spec in specs)
        return evaluate_specs(search, specs, rows)

    monkeypatch.setattr(Search, "evaluate_specs", record_runs)
    return executed
