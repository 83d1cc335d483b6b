"""The rate of the plain contenders in the harness, over the baseline: python benchmarks/pseudocode.py"""

import os

from evaluation import BEHAVIORS, load_reference

import conxp

IMAGES = 6

for name, label in BEHAVIORS:
    reference = load_reference()
    problem = reference.Problem.load(name)
    xpenum, _, naive = reference.baseline_rates(problem, problem.behavior(label, label)).values()
    workload = f"{os.environ['CONXP_DATA']}/problems/{name}.npz:label={label}"
    options = {"time_limit": 120, "shortcut": True}
    (plain,) = conxp.benchmark(workload, contenders=["pseudocode"], images=IMAGES, **options).comparisons
    (levels,) = conxp.benchmark(
        workload, contenders=["pseudocode-naive"], images=1, limit=10**6, **options
    ).comparisons
    print(
        f"{name}: XpEnum {plain.rows[0].per_second / xpenum:.1f}x, "
        f"NaiveEnum {1 / levels.rows[0].seconds / naive:.1f}x"
    )
