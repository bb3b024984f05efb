"""How many impala, and how many waterbuck? The binomial N of Raftery (1988).

Five counts of one herd are Binomial(N, detection), with both unknown. N ~ Poisson(lambda /
detection) and the prior 1 / lambda give N the prior 1 / N. With S the sum of the n counts,

    p(N | y) = prod_i C(N, y_i) B(S + 1, n N - S + 1) / (N Z),    for N >= max(y).

This decays as 1 / N^2: the posterior is proper, but N has no mean. docs/population.md derives it.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import plotnine as p9
from scipy.special import betaln, gammaln, ndtr

import pywrap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--out", type=Path, default="results/raftery", help="directory for the figures")
parser.add_argument("--iterations", type=int, default=100_000, help="of each Metropolis chain")
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.7g}'.format)}")


def save_plot(plot, name):
    plot.save(arguments.out / f"{name}.png", verbose=False)


def compute_beta_log_density(x, a, b):
    return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - betaln(a, b)


def build_log_posterior(y):
    def compute_log_posterior(state):  # one row for each chain
        N, theta = state.T
        log_choose = len(y) * gammaln(N + 1) - gammaln(N[:, None] - y + 1).sum(axis=1)
        log_kernel = y.sum() * np.log(theta) + (len(y) * N - y.sum()) * np.log1p(-theta)
        return np.where(y.max() <= N, log_choose + log_kernel - np.log(N), -np.inf)

    return compute_log_posterior


def create_poisson_beta_proposal():
    """N' ~ Poisson(N) and detection' ~ Beta(1, 1 / detection - 1), independently."""

    def draw_proposal(rng, state):
        N, theta = state.T
        return np.column_stack([rng.poisson(N), rng.beta(1, 1 / theta - 1)])

    def compute_log_density(proposed, current):
        N, mean = proposed[:, 0], current[:, 0]
        poisson = N * np.log(mean) - mean - gammaln(N + 1)
        return poisson + compute_beta_log_density(proposed[:, 1], 1, 1 / current[:, 1] - 1)

    return pywrap.Proposal(draw_proposal, compute_log_density)


def create_ridge_proposal(y, step_size=1.5):
    """Multiply N by a random factor, then draw a detection that keeps N * detection near y."""

    def compute_beta_shapes(N):
        return y.sum() + 1, len(y) * np.maximum(N, y.max()) - y.sum() + 1

    def draw_proposal(rng, state):
        N = np.round(state[:, 0] * rng.lognormal(0, step_size, len(state)))
        return np.column_stack([N, rng.beta(*compute_beta_shapes(N))])

    def compute_log_density(proposed, current):
        edges = proposed[:, 0] + [[-0.5], [0.5]]
        low, high = ndtr(np.log(edges / current[:, 0]) / step_size)
        shapes = compute_beta_shapes(proposed[:, 0])
        return np.log(high - low) + compute_beta_log_density(proposed[:, 1], *shapes)

    return pywrap.Proposal(draw_proposal, compute_log_density)


fits, truncation, checks, per_chain = {}, [], [], []
for herd in ("impala", "waterbuck"):
    y = pywrap.example(herd)["count"].to_numpy()
    print(f"\n===== {herd}: {y} =====")

    # 1. The exact posterior, with Stan's draws beside it.
    fit = fits[herd] = pywrap.fit_population(y, prior="vague", chains=10, seed=1)
    size = fit.size()
    print_table("N, and the normalising constant Z", size.assign(Z=np.exp(size.pop("log_z"))))
    print_table("Under other priors on detection", fit.sensitivity())
    save_plot(fit.plot(), f"{herd}_marginal")

    # 2. The error from summing over max(y) < N <= 1000 only.
    above_max, exact, omitted = fit.exceedance([y.max(), 100, 1000])["probability"]
    truncated = (exact - omitted) / (above_max - omitted)
    truncation.append(
        {"herd": herd, "P(N > 100)": exact, "truncated at 1000": truncated, "P(N > 1000)": omitted}
    )

    # 3. Two Metropolis-Hastings samplers, from overdispersed initial values on the ridge.
    initial_sizes = np.round(y.max() * np.geomspace(1.2, 20, 10))
    proposals = {"poisson": create_poisson_beta_proposal(), "ridge": create_ridge_proposal(y)}
    samplers = {
        name: pywrap.metropolis(
            build_log_posterior(y),
            {"N": initial_sizes, "detection": y.mean() / initial_sizes},
            proposal,
            chains=10,
            iterations=arguments.iterations,
            seed=1,
        )
        for name, proposal in proposals.items()
    }

    # 4. The same checks and figures for both of them and for Stan.
    for sampler, result in {**samplers, "stan": fit}.items():
        labels, diagnostics = {"herd": herd, "sampler": sampler}, result.diagnostics
        checks.append({**labels, "R-hat": diagnostics.max_rhat, "ESS": diagnostics.min_ess_bulk})
        checks[-1]["passed"] = diagnostics.ok
        fractions = (result.draws["posterior"]["N"] > 100).mean("draw").to_numpy()
        per_chain.append(pd.DataFrame({**labels, "chain": range(1, 11), "fraction": fractions}))
        names, stem = ["N", "detection"], f"{herd}_{sampler}"
        save_plot(pywrap.plot_trace(result, names, log=["N"]), f"{stem}_trace")
        save_plot(pywrap.plot_autocorrelation(result, names, log=["N"]), f"{stem}_autocorrelation")
        save_plot(fit.plot_joint(result.draws), f"{stem}_contours")

truncation, checks, per_chain = pd.DataFrame(truncation), pd.DataFrame(checks), pd.concat(per_chain)
print_table("The effect of truncating the tail", truncation)
print_table("Gelman-Rubin R-hat must be under 1.01, and the effective sample size over 400", checks)

# 5. P(N > 100) from each chain. Failed chains illustrate the error; they are not estimates.
wide = per_chain.pivot(index="chain", columns=["herd", "sampler"], values="fraction")
print_table("P(N > 100) from each chain", wide.round(3).reset_index())
estimates = per_chain.groupby(["herd", "sampler"], as_index=False)["fraction"].agg(["mean", "std"])
estimates = estimates.merge(truncation[["herd"]].assign(exact=truncation["P(N > 100)"]))
print_table("Their mean and standard deviation, against the exact value", estimates)
save_plot(
    p9.ggplot(estimates, p9.aes("sampler", "mean"))
    + p9.geom_hline(p9.aes(yintercept="exact"), color="#D55E00", linetype="dashed")
    + p9.geom_point(p9.aes(y="fraction"), per_chain, alpha=0.4, position=p9.position_nudge(x=-0.12))
    + p9.geom_pointrange(p9.aes(ymin="mean - std", ymax="mean + std"), color="#0072B2")
    + p9.facet_wrap("herd", scales="free_y")
    + p9.labs(x="", y="P(N > 100)", title="Each chain, mean ± sd, and the exact value (dashed)")
    + fit.plot().theme,
    "exceedance_by_chain",
)
