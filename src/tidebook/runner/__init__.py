"""Running jobs: binding their parameters, planning their units, executing those and recording the results.

To follow one run, read `selection.py`, `bound_job.py`, `job.py`, `planner.py` and `attempt.py`, in that order.
"""
