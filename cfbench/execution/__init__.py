"""Running a plan: a schedule hands tasks to sandboxed workers, on this machine or on a Dask cluster."""
