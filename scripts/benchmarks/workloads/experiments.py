"""The workloads of `dose`, `rates` and `factorial`."""

import itertools

import numpy as np

import pywrap
from scripts.benchmarks.simulate import (
    FACTORS,
    simulate_assay,
    simulate_curve,
    simulate_experiment,
    simulate_split_plot,
)
from scripts.benchmarks.workloads.record import Workload

FAST_PEERS = ("nutpie", "textbook", "stanli")
SLOWER_PEERS = ("numpyro", "rstanarm")


def create_beehives():
    table = pywrap.example("beehive")
    return Workload(
        name="beehives",
        title="Beehives, 20 rows",
        target=3,
        is_small=True,
        peers=FAST_PEERS,
        slower_peers=SLOWER_PEERS,
        has_baseline=True,
        analysis="dose",
        table=table,
        options={"dose": "dose", "events": "y", "scale": "linear", "prior": "vague"},
        renamed={"alpha": ["intercept"], "beta": ["slope"]},
        model="logistic",
        data={"N": len(table), "x": table["dose"], "y": table["y"].astype(int)},
        parameters=["alpha", "beta"],
    )


def create_assay():
    """The default model without dose errors: it has a background and overdispersion."""
    table = simulate_assay(doses=7, tanks=4, trials=10, background=0.05, correlation=0.05)
    prior = {
        "intercept": "student_t(4, 0, 5)",
        "slope": "student_t(4, 0, 2)",
        "background": "beta(1, 4)",
        "correlation": "lognormal(-4, 2)",
    }
    return Workload(
        name="assay",
        title="Assay of 32 tanks, links and plateau averaged",
        target=2,
        peers=FAST_PEERS,
        analysis="dose",
        table=table,
        options={
            "dose": "dose",
            "events": "dead",
            "trials": "n",
            "prior": prior,
            "overdispersion": True,
        },
        model="assay",
        data=_centre_log_doses(table["dose"]) | {"y": table["dead"], "n": table["n"]},
        parameters=list(prior),
    )


def create_curve():
    table = simulate_curve()
    prior = {
        "intercept": "normal(0, 5)",
        "slope": "lognormal(0.5, 1)",
        "control": "normal(10, 10)",
        "asymptote": "exponential(0.3)",
        "sigma": "lognormal(0, 2)",
    }
    switches = {"family": "normal", "link": "logit", "plateau": True}
    return Workload(
        name="curve",
        title="Four-parameter curve, 32 rows",
        target=2,
        is_small=True,
        peers=FAST_PEERS,
        analysis="dose",
        table=table,
        options={"dose": "dose", "response": "y", "prior": prior, **switches},
        model="curve",
        data=_centre_log_doses(table["dose"]) | {"y": table["y"]},
        parameters=list(prior),
    )


def create_rates(table, model="hierarchical", covariate=None, **fields):
    """`model` is "hierarchical", "robust" or "exposure"."""
    prior = {"mu": "normal(0, 5)", "tau": "exponential(1)", "beta": "normal(0, 2.5)"}
    options = {"unit": table.columns[0], "events": "y", "prior": prior}
    options["exposure" if model == "exposure" else "trials"] = "n"
    data = {"J": len(table), "y": table["y"].astype(int), "n": table["n"].astype(int)}
    if model == "robust":
        data["outlier_share"] = min(0.075, 3 / len(table))
    else:
        options["population"] = "normal"
    if covariate:
        options["covariates"], data["x"] = [covariate], table[covariate]
    return Workload(
        has_baseline=model == "hierarchical",
        analysis="rates",
        table=table,
        options=options,
        model=model,
        data=data,
        parameters=["mu", "tau", "beta"] if covariate else ["mu", "tau"],
        **fields,
    )


def create_probit():
    """Effects are small, so every run has both outcomes: the peers mix badly under separation."""
    table, factors = simulate_experiment(232, strength=0.5), FACTORS
    return Workload(
        name="probit",
        is_small=True,
        title="Probit, 232 rows by 16 terms",
        target=2,
        peers=FAST_PEERS,
        slower_peers=SLOWER_PEERS,
        has_baseline=True,
        analysis="factorial",
        table=table,
        options={"response": "improved", "factors": factors, "prior": "vague"},
        renamed={"beta": ["intercept", "coefficient"]},
        model="probit",
        data=_build_design(table, factors) | {"y": table["improved"]},
        parameters=["beta"],
    )


def create_split_plot():
    table, factors = simulate_split_plot(), FACTORS[:3]
    design = _build_design(table, factors)
    prior = dict.fromkeys(["intercept", "coefficients"], "normal(0, 10)")
    prior |= dict.fromkeys(["sigma", "cluster_sd"], "exponential(1)")
    return Workload(
        name="split-plot",
        title="Split plot, 12 plots of 4 rows",
        target=2,
        is_small=True,
        peers=FAST_PEERS,
        analysis="factorial",
        table=table,
        options={"response": "y", "factors": factors, "cluster": "plot", "prior": prior},
        renamed={"beta": ["intercept", "coefficient"]},
        model="split_plot",
        data=design | {"J": table["plot"].nunique(), "plot": table["plot"], "y": table["y"]},
        parameters=["beta", "sigma", "cluster_sd"],
    )


def _build_design(table, factors):
    """The intercept, the main effects and the two-factor interactions."""
    terms = [term for order in range(3) for term in itertools.combinations(factors, order)]
    matrix = np.column_stack([table[list(term)].prod(axis=1) for term in terms])
    return {"N": len(table), "K": len(terms), "X": matrix}


def _centre_log_doses(doses):
    """pywrap's prior on the intercept applies at the mean of the distinct log doses."""
    is_treated = doses > 0
    centre = np.log(doses[is_treated].unique()).mean()
    x = (np.log(doses.where(is_treated)) - centre).fillna(0)
    return {"N": len(doses), "x": x, "is_treated": 1.0 * is_treated, "centre": centre}
