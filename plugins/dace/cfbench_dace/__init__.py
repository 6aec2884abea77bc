"""DACE (Kanamori, Takagi, Kobayashi and Arimura, IJCAI 2020), solved by HiGHS."""

from pydantic import Field

import cfbench


class Dace(cfbench.Explainer):
    """Distribution-aware counterfactuals by mixed-integer programming; it ignores the cell's distance."""

    name = "dace"
    citation = """@inproceedings{kanamori2020dace,
        title = {{DACE}: Distribution-Aware Counterfactual Explanation by Mixed-Integer Linear Optimization},
        author = {Kanamori, Kentaro and Takagi, Takuya and Kobayashi, Ken and Arimura, Hiroki},
        booktitle = {International Joint Conference on Artificial Intelligence},
        year = {2020}
    }"""
    libraries = ("highspy", "numba")
    needs = frozenset({"trees"})
    accepts = frozenset({"min_probability", "steps", "ordered", "transitions", "rules"})
    batch_rows = 8

    class Params(cfbench.Params):
        alpha: float = Field(0.01, ge=0, description="Weight of the outlier factor in the objective.")
        prototypes: int = Field(20, ge=2, le=200, description="Number of prototypes of each target class.")
        time_limit: float = Field(10.0, gt=0, description="Seconds per row, after which the incumbent is returned.")

    def explain(self, problem: cfbench.Problem) -> cfbench.Candidates:
        from cfbench_dace.solving import solve_rows

        return solve_rows(problem, self.params.alpha, self.params.prototypes, self.params.time_limit)

    def warm_up(self, problem: cfbench.Problem) -> None:
        """Import and compile, without spending a row's whole `time_limit`."""
        from cfbench_dace.solving import load_kernels

        if len(problem.rows):
            load_kernels(problem.select(slice(1)))

    def search_space(self, problem: cfbench.Problem, name: str) -> dict[str, cfbench.Range]:
        return {"alpha": cfbench.Range(0.01, 1.0, log=True)}


@cfbench.hookimpl
def cfbench_explainers() -> list[type[cfbench.Explainer]]:
    return [Dace]
