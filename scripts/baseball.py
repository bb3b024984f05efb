"""Ten batters after one month: does shrinking their averages predict the season better?"""

import argparse
from pathlib import Path

import pywrap

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results/baseball"))
output_directory = parser.parse_args().out
output_directory.mkdir(parents=True, exist_ok=True)

# Hits (y) in at-bats (n) in the first month, and the average at the season's end (val).
players = pywrap.example("baseball")

# The early averages vary more than the final ones: some of their spread is sampling noise.
spreads = players.assign(raw=players["y"] / players["n"])[["raw", "val"]].std()
print(f"Standard deviation of the raw averages:   {spreads['raw']:.8f}")
print(f"Standard deviation of the final averages: {spreads['val']:.8f}\n")

# y ~ binomial(n, p) and logit(p) ~ normal(mu, tau), with mu flat and tau half-Cauchy(0, 1).
fit = pywrap.fit_rates(
    players, unit="name", events="y", trials="n", truth="val", prior="vague", seed=1
)
print(fit, "\n")
print(fit.parameters().round(3).to_string(index=False), "\n")

print("Each player's own average, one average for all, and the posterior means, against val:")
errors = fit.pooling()
print(errors.round(8).to_string(index=False), "\n")

print("With tau held fixed, the estimates run from the pooled average to the raw ones:")
path = fit.pooling_path([0.001, 0.1, 0.3, 1, 30]).pivot(index="unit", columns="tau", values="mean")
path["raw"] = fit.rates().set_index("unit")["raw"]
print(path.round(4).to_string())
print(f"The pooled average is {players['y'].sum() / players['n'].sum():.4f}.")

fit.plot().save(output_directory / "shrinkage.png", verbose=False)
fit.plot_pooling_path().save(output_directory / "pooling_path.png", verbose=False)
print(f"\nFigures are in {output_directory}.")
