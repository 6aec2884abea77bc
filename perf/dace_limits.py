"""DACE on 100-tree ensembles at several time limits: rows found, mean objective and CPU time. Needs `cfbench fetch`."""

import numpy as np
from cfbench_dace import Dace
from cfbench_dace.objective import build_objective
from exact_common import build_context, create_parser, measure_explainer
from tabulate import tabulate

from cfbench.registry.plugins import get_installed_registry

DATASETS = ("wine", "heloc")
MODELS = {
    "random_forest": {"n_estimators": 100, "max_depth": 4},
    "xgboost": {"n_estimators": 100, "max_depth": 4, "learning_rate": 0.1},
}


def compute_objective(problem, index, point, params):
    row_problem = problem.select([index])
    objective = build_objective(row_problem, int(problem.predict(point[None])[0]), params.alpha, params.prototypes)
    return objective.compute_costs(problem.space.scaled(point[None]) - problem.space.scaled(row_problem.rows))[0]


def measure_cell(problem, time_limit):
    explainer = Dace(Dace.Params(time_limit=time_limit))
    explainer.warm_up(problem)
    result, seconds = measure_explainer(explainer, problem)
    found = np.flatnonzero(result.status == "found")
    costs = [compute_objective(problem, index, result.points[index], explainer.params) for index in found]
    return len(found), np.mean(costs) if costs else None, seconds / len(problem.rows)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=5)
    parser.add_argument("--time-limits", type=float, nargs="+", default=[0.2, 1.0], help="seconds per row")
    arguments = parser.parse_args()
    table_rows = []
    for dataset in DATASETS:
        for model, params in MODELS.items():
            context = build_context(dataset, model, **params)
            problem = context.build_problem(get_installed_registry().distances["mahalanobis"], 42, 1)
            for time_limit in arguments.time_limits:
                figures = measure_cell(problem.select(slice(arguments.rows)), time_limit)
                table_rows.append([dataset, model, time_limit, *figures])
    headers = ["dataset", "model", "time limit", f"found of {arguments.rows}", "mean objective", "CPU s per row"]
    print(tabulate(table_rows, headers, floatfmt=".3f"))


if __name__ == "__main__":
    main()
