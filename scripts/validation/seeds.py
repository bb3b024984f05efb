"""Fit each case study with many seeds, and count the retries and the convergence failures."""

import pywrap
from pywrap.storage.records import MAIN_MODEL
from scripts.validation.harness import Scenario, Study, tabulate_count

BEEHIVE = {"dose": "dose", "events": "y"}
BASEBALL = {"unit": "name", "events": "y", "trials": "n"}
SCHOOLS = {"factors": ["QR", "PA", "IT", "SPBP", "ARIS"]}
SCHOOL_COVARIATES = [f"x{i}" for i in range(1, 13)]


def create_scenario(label, analysis, example_name, **keywords):
    def fit_example(rng, seed):
        table = pywrap.example(example_name)
        if keywords.get("response") == "improved":
            table = table.eval("improved = grade > x10 + x11 + x12")
        fit = getattr(pywrap, f"fit_{analysis}")(table, **keywords, seed=seed)
        return {"retried": fit.models[MAIN_MODEL].run.attempts > 1}

    return Scenario({"Case study": label}, fit_example)


SCENARIOS = [
    create_scenario("Beehives", "dose", "beehive", **BEEHIVE),
    create_scenario("Beehives, vague", "dose", "beehive", **BEEHIVE, scale="linear", prior="vague"),
    create_scenario("Players", "rates", "baseball", **BASEBALL),
    create_scenario("Players, vague", "rates", "baseball", **BASEBALL, prior="vague"),
    create_scenario(
        "Schools, continuous outcome",
        "factorial",
        "schools_simulated",
        **SCHOOLS,
        response="grade",
        covariates=SCHOOL_COVARIATES,
    ),
    create_scenario(
        "Schools, 0/1 outcome", "factorial", "schools_simulated", **SCHOOLS, response="improved"
    ),
    create_scenario("Impala", "population", "impala"),
    create_scenario("Waterbuck", "population", "waterbuck"),
]
STUDIES = [
    Study("seeds-case-studies", SCENARIOS, {"Passed on a retry": tabulate_count("retried")}, 200)
]
