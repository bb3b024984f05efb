"""At what dose of a pollutant do half of beehives collapse? Stan beside Metropolis.

The model is logit P = alpha + beta dose, with a flat prior; pywrap calls alpha the intercept and
beta the slope. Solving for P gives P = 1 / (1 + exp(-(alpha + beta dose))). That is 1/2 where
alpha + beta dose = 0, so the LD50 is -alpha / beta. The slope has density at zero, so this ratio
has no posterior mean: report its median and quantiles.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import pywrap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", type=Path, default="results/beehive", help="the output directory")
output_directory = parser.parse_args().out
output_directory.mkdir(parents=True, exist_ok=True)


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(index=False, na_rep='', float_format='{:.5g}'.format)}")


# 1. The fit in Stan.
hives = pywrap.example("beehive")
fit = pywrap.fit_dose(hives, dose="dose", events="y", scale="linear", prior="vague", seed=1)
print(fit)
means = fit.draws["posterior"].to_dataset()[["intercept", "slope"]].mean()
print(f"\nPosterior means: alpha {float(means.intercept):.2f}, beta {float(means.slope):.2f}")

# 2. The mean curve crosses 0.5 near the LD50.
ld50 = fit.lethal_dose().loc[0, "median"]
curve = fit.curve([0, 0.5, 1, ld50, 1.5, 2]).drop(columns="group")
print_table("The probability of collapse; the fourth dose is the LD50", curve)
fit.plot(doses=(0, 2)).save(output_directory / "curve.png", verbose=False)

# 3. Random-walk Metropolis, on the log scale so that the likelihood cannot underflow.
dose, collapsed = hives["dose"].to_numpy(), hives["y"].to_numpy()


def compute_log_posterior(state):  # one row for each chain
    eta = state[:, [0]] + state[:, [1]] * dose
    return (collapsed * eta - np.logaddexp(0, eta)).sum(axis=1)


def run_metropolis(name, covariance):
    chains = pywrap.metropolis(
        compute_log_posterior,
        {"alpha": 0, "beta": 0},
        pywrap.random_walk(covariance),
        iterations=10_000,
        burn_in=1_000,
        seed=1,
    ).derive(ld50=lambda draws: -draws["alpha"] / draws["beta"])
    print(f"\nProposal covariance: {name}\n{chains}")
    pywrap.plot_trace(chains, ["alpha", "ld50"]).save(
        output_directory / f"trace_{name}.png", verbose=False
    )
    return chains


runs = {"identity": run_metropolis("identity", np.eye(2))}

# 4. Retune. Longer steps help, but the posterior is a narrow ridge, so most proposals are rejected.
# A proposal shaped like the first run's draws moves along it.
runs["scaled"] = run_metropolis("scaled", 9 * np.eye(2))
pilot = [runs["identity"].values[name].ravel() for name in ("alpha", "beta")]
runs["full"] = run_metropolis("full", 2.38**2 / 2 * np.cov(pilot))
pywrap.plot_pairs(runs["full"], ["alpha", "beta"]).save(
    output_directory / "ridge.png", verbose=False
)

rows = []
for name, chains in runs.items():
    table = chains.parameters().set_index("parameter")
    rows.append(
        {
            "sampler": name,
            **table.loc["ld50", ["median", "lower", "upper"]],
            "accepted": chains.acceptance.mean(),
            "ESS alpha": table.loc["alpha", "ess_bulk"],
            "ESS LD50": table.loc["ld50", "ess_bulk"],
        }
    )
stan_row = {"sampler": "Stan", **fit.lethal_dose().loc[0, ["median", "lower", "upper"]]}
print_table("The LD50 by each sampler", pd.DataFrame([*rows, stan_row]))
