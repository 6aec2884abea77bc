"""The wall time of one hard row on one thread and on several, under the same node limit.

python perf/exact_threads.py [--threads 2] [--max-nodes 300000]
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import cfbench


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-nodes", type=int, default=300_000)
    arguments = parser.parse_args()
    features, labels = load_digits(return_X_y=True)
    model = RandomForestClassifier(random_state=0).fit(features[1:], labels[1:])

    def measure_row(threads, max_nodes):
        start_time = time.perf_counter()
        options = {"distance": "mahalanobis", "threads": threads, "params": {"max_nodes": max_nodes}}
        result = cfbench.explain(model, features[:1], train=features, **options)
        return time.perf_counter() - start_time, [result.distance, result.lower_bound]

    measure_row(1, 2)  # Converts the model and loads the kernels.
    sequential_seconds, sequential = measure_row(1, arguments.max_nodes)
    threaded_seconds, threaded = measure_row(arguments.threads, arguments.max_nodes)
    np.testing.assert_array_equal(threaded, sequential)
    print(f"{sequential_seconds:.2f} s on one thread and {threaded_seconds:.2f} s on {arguments.threads}, ", end="")
    print(f"{sequential_seconds / threaded_seconds:.2f} times as fast, with the same result")


if __name__ == "__main__":
    main()
