"""Measure the time and peak memory of every model, option, distance, explainer and metric, as Markdown tables.

    python perf/sweep.py [SECTION ...] [--cpu] [--only PATTERN]

All data is synthetic and all models are fitted here. It needs Linux.
"""

import argparse
import time
import warnings

from sweeps import commands, explainers, models, stages
from sweeps.timing import Timer
from tabulate import tabulate

SECTIONS = {
    "start": commands.measure_startup,
    "one-row": explainers.measure_latency,
    "models": explainers.measure_models,
    "shapes": explainers.measure_shapes,
    "options": explainers.measure_options,
    "distances": explainers.measure_distances,
    "growth": explainers.measure_growth,
    "rows": explainers.measure_rows,
    "methods": explainers.measure_methods,
    "adapters": models.measure_adapters,
    "stages": stages.measure_stages,
    "metrics": stages.measure_metrics,
    "results": stages.measure_results,
    "explain": commands.measure_explain,
    "run": commands.measure_run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "sections", nargs="*", choices=SECTIONS, metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all"
    )
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread, for a busy machine")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the first column")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    timer = Timer(arguments.cpu, arguments.only)
    print(f"{'CPU time on one thread' if timer.use_cpu_time else f'Wall time on {timer.threads} cores'}.")
    for name in arguments.sections or SECTIONS:
        start_time = time.perf_counter()
        table_rows = list(SECTIONS[name](timer))
        table = tabulate(table_rows, "keys", "pipe", disable_numparse=True, colalign=["left"], stralign="right")
        caption = " ".join(SECTIONS[name].__doc__.split())
        seconds = time.perf_counter() - start_time
        print(f"\n### {name}\n\n{caption}\n\n{table}\n\n<!-- took {seconds:.0f} s -->", flush=True)


if __name__ == "__main__":
    main()
