"""Which of five interventions help New York's schools? A screen in stages, then one model.

232 schools were randomised over Quality Review (QR), Periodic Assessments (PA), an Inquiry Team
(IT), a school-wide performance bonus (SPBP) and the ARIS database. The study's own files carry no
licence, so this runs on simulated schools in the same design, unless given their directory.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_ndtr

import pywrap

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("directory", nargs="?", type=Path, help="holds the three ny_doe_*.csv files")
parser.add_argument("--out", type=Path, default="results/schools", help="directory for the figures")
arguments = parser.parse_args()
output_directory = arguments.out
output_directory.mkdir(parents=True, exist_ok=True)


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(index=False, na_rep='', float_format='{:.4f}'.format)}")


if arguments.directory is None:
    print("These schools are simulated. No row is a real school.")
    schools = pywrap.example("schools_simulated")
else:
    parts = ("treatment_assignments", "covariates", "cumulative_grades")
    schools = pd.concat(
        [pd.read_csv(arguments.directory / f"ny_doe_{p}.csv") for p in parts], axis=1
    )
factors = ["QR", "PA", "IT", "SPBP", "ARIS"]
gain = schools["grade"] - schools[["x10", "x11", "x12"]].sum(axis=1)  # over last year's score
schools = schools.assign(gain=gain, improved=(gain > 0).astype(int))
print(f"{schools['improved'].sum()} of {len(schools)} schools improved.")


# 1. Screen in three stages, by probit with Cauchy(0, 2.5) priors on standardised factors. A term
# is kept when its coefficient's 95% interval excludes zero.
def fit_terms(response, terms, **options):
    call = {"factors": factors, "terms": terms, "standardise": True, "prior": "vague", "seed": 1}
    return pywrap.fit_factorial(schools, response=response, **call, **options)


def summarize_coefficients(fit):
    table = fit.parameters()[["parameter", "median", "lower", "upper"]]
    return table.replace({"parameter": r"coefficient\[(.*)\]"}, r"\1", regex=True)


def screen_terms(title, terms, *, intercept=False):
    table = summarize_coefficients(
        fit_terms("improved", terms, intercept=intercept, iter_sampling=5000)
    )
    table["kept"] = (table["lower"] * table["upper"] > 0) & table["parameter"].isin(terms)
    print_table(title, table)
    return table.loc[table["kept"], "parameter"].tolist()


pairs, triples = ([":".join(term) for term in combinations(factors, size)] for size in (2, 3))
stage_1_terms = screen_terms("Stage 1: main effects", factors, intercept=True)
candidate_pairs = [pair for pair in pairs if set(pair.split(":")) & set(stage_1_terms)]
stage_2_terms = screen_terms(
    "Stage 2: two-factor terms that hold a kept factor", stage_1_terms + candidate_pairs
)
# PA:IT and QR:SPBP:ARIS are one contrast in this design, so they get one coefficient.
final_terms = screen_terms("Stage 3: three-factor terms", stage_2_terms + triples)

# 2. The final probit, by Stan and by Metropolis with a proposal scaled from the Hessian.
probit = fit_terms("improved", final_terms, intercept=False)
print_table("The final probit, by Stan", summarize_coefficients(probit))

scaled = (schools[factors] - schools[factors].mean()) / schools[factors].std()
x = pd.DataFrame({term: scaled[term.split(":")].prod(axis=1) for term in final_terms})
signed = x.mul(2 * schools["improved"] - 1, axis=0).value_counts()  # merges identical rows
rows, copies = signed.index.to_frame().to_numpy(), signed.to_numpy()


def compute_log_posterior(beta):  # one row for each chain
    return log_ndtr(beta @ rows.T) @ copies - np.log1p((beta / 2.5) ** 2).sum(axis=1)


mode, proposal = pywrap.hessian_walk(compute_log_posterior, dict.fromkeys(final_terms, 0))
chains = pywrap.metropolis(compute_log_posterior, mode, proposal, iterations=20_000, seed=1)
print(f"\nThe final probit, by Metropolis\n{chains}")
pywrap.plot_trace(chains).save(output_directory / "trace.png", verbose=False)
pywrap.plot_histograms(chains).save(output_directory / "histograms.png", verbose=False)

# 3. Check it: residuals should average zero in each arm, and the columns barely correlate.
print_table("Observed minus replicated, by arm", probit.check_by_arm())
probit.plot_check_by_arm().save(output_directory / "check_by_arm.png", verbose=False)
correlations = x.corr()
print_table("Correlations of the columns", correlations.reset_index(names=""))

# 4. Ridge regression on the gain. A penalty k is the prior normal(0, sigma / sqrt(k)). Sigma is
# estimated: taking it to be 1 would make the intervals ten times too narrow.
ridges = {k: fit_terms("gain", final_terms, ridge=k) for k in (0.01, 1, 100)}
for k, ridge in ridges.items():
    print_table(f"Ridge coefficients, k = {k}", summarize_coefficients(ridge))

# 5. One model of the grade itself, adjusted for the covariates.
covariates = [f"x{i}" for i in range(1, 13)]
adjusted = pywrap.fit_factorial(
    schools, response="grade", factors=factors, covariates=covariates, seed=1
)
print(f"\n{adjusted}")
print_table("Conditional effects", adjusted.conditional_effects())
print_table("The largest imbalances", adjusted.balance().head())
for name in ("plot", "plot_interactions", "plot_aliases", "plot_balance", "plot_check"):
    getattr(adjusted, name)().save(output_directory / f"adjusted_{name}.png", verbose=False)
for heading, paragraphs in adjusted.sections().items():
    print(f"\n{heading}", *paragraphs, sep="\n")

sigmas = [summarize_coefficients(fit)["median"].iloc[-1] for fit in (ridges[0.01], adjusted)]
print(f"""
Why the single adjusted model is the one to believe:
- The screen chose terms and then tested them on the same data, so its intervals are too narrow.
- Reducing the grade to improved or not discards how much it changed.
- The gain assumes that last year's score carries over point for point. Estimating that instead,
  with the other covariates, cuts the residual sd from {sigmas[0]:.1f} to {sigmas[1]:.1f}.
- A coefficient is half an effect. The effects here are high minus low, in points.""")
