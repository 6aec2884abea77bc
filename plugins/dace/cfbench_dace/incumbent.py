"""The best valid point found so far for one row and one target class."""

import numpy as np

import cfbench
from cfbench import Floats
from cfbench_dace.conditions import find_valid_points
from cfbench_dace.objective import Objective


class Incumbent:
    """`point` has the objective value `cost`, which is infinite until a valid point is found."""

    def __init__(self, problem: cfbench.Problem, target: int, objective: Objective) -> None:
        self.problem = problem
        self.target = target
        self.objective = objective
        self.point = problem.rows[0]
        self.cost = np.inf

    def compute_costs(self, points: Floats) -> Floats:
        """Evaluate the objective, whether or not `points` are valid."""
        space = self.problem.space
        return self.objective.compute_costs(space.scaled(points) - space.scaled(self.problem.rows))

    def update(self, points: Floats) -> Floats:
        """Keep the best of `points` if it improves. Return their costs, which are infinite for invalid points."""
        costs = np.where(find_valid_points(self.problem, points, self.target), self.compute_costs(points), np.inf)
        if costs.min() < self.cost:
            self.point, self.cost = points[costs.argmin()], float(costs.min())
        return costs
