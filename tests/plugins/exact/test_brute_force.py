"""Exact search against enumeration, on thousands of small random ensembles."""

import os

import numpy as np
import pytest
from cfbench_exact import Exact

from cfbench.core.candidate_validation import validate_candidates
from tests.plugins.exact.brute_force import DISTANCES, FEATURE_COST_DISTANCES, enumerate_optimum, make_random_problem

ENSEMBLE_COUNT = int(os.environ.get("CFBENCH_EXACT_ENSEMBLES", 100))
ALL_DISTANCES = DISTANCES + FEATURE_COST_DISTANCES


def assert_matches_enumeration(problem, seed, max_nodes=None):
    params = Exact.Params() if max_nodes is None else Exact.Params(max_nodes=max_nodes)
    result = validate_candidates(problem, Exact(params).explain(problem))
    relative, absolute = problem.distance.proof_tolerance
    for row, (status, distance, bound) in enumerate(
        zip(result.status, result.distance, result.lower_bound, strict=True)
    ):
        expected, case = enumerate_optimum(problem, row), f"seed {seed}, row {row}"
        # Candidates keep a relative 1e-11 from a threshold, and a singular covariance magnifies that.
        tolerance = 1e-7 * (1 + expected) if expected < np.inf else 0
        assert bound <= expected + tolerance, case
        assert status != "invalid", case
        assert not distance < expected - tolerance, case
        if max_nodes is None:
            assert status == ("found" if expected < np.inf else "infeasible"), case
            # Cosine bounds stop at a right angle.
            is_obtuse = problem.distance.name == "cosine" and expected > 1 - 1e-4
            assert expected == np.inf or is_obtuse or distance - bound <= max(relative * distance, absolute), case


@pytest.mark.parametrize("constrained", [False, True], ids=["free", "constrained"])
@pytest.mark.parametrize("distance", ALL_DISTANCES)
def test_it_proves_the_optimum(distance, constrained, search_stage):
    for number in range(ENSEMBLE_COUNT // (4 if search_stage == "hard_rows" else 1)):
        seed = (ALL_DISTANCES.index(distance), constrained * 1, number)
        assert_matches_enumeration(make_random_problem(seed, distance, constrained), seed)


@pytest.mark.parametrize("distance", ALL_DISTANCES)
def test_at_any_node_limit_the_optimum_lies_between_bound_and_incumbent(distance):
    for number in range(ENSEMBLE_COUNT // 3):
        seed = (ALL_DISTANCES.index(distance), 2, number)
        assert_matches_enumeration(
            make_random_problem(seed, distance, number % 2 == 0), seed, max_nodes=1 + number % 25
        )
