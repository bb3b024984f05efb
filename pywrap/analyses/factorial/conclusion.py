"""The findings, as sentences."""

from collections.abc import Iterator

import numpy as np

from pywrap.analyses.factorial.design import AliasChain, Term
from pywrap.analyses.factorial.estimates import compute_optimum
from pywrap.analyses.factorial.findings import excludes_zero, get_findings
from pywrap.analyses.factorial.model import FactorialResult, get_regression
from pywrap.analyses.factorial.optimum import locate_optimum
from pywrap.analyses.factorial.ranking import rank_settings
from pywrap.analyses.factorial.surface import get_surface, split_interaction
from pywrap.core.arrays import Array
from pywrap.core.formatting import format_count, format_interval, format_list, format_probability
from pywrap.stats.intervals import summarize_draws

MAX_DESCRIBED_TERMS = 6  # main effects, and interactions, that get a sentence


def describe_outcome(fit: FactorialResult) -> str:
    outcome = fit.data.outcome
    if outcome.trials is None:
        return outcome.name + f" per unit of {fit.options.exposure}" * bool(fit.options.exposure)
    suffix = f" = {outcome.event_label}" if outcome.event_label else ""
    return f"the probability of {outcome.name}{suffix}"


def write_conclusion(fit: FactorialResult) -> list[str]:
    """Which factors matter, by how much, and which setting to choose.

    It claims an effect only where a simultaneous interval excludes zero.

    Returns
    -------
    list of str
        One sentence or two for each finding.
    """
    surface, design, findings = get_surface(fit), fit.data.design, get_findings(fit)
    if fit.spec.sigma_source == "prior":
        return [
            f"Every effect on {describe_outcome(fit)} is unresolved: no degrees of freedom are "
            "left for sigma, so the intervals rest on its prior. Lower the order, or replicate."
        ]
    real, sentences = findings.list_chains(), []
    if column := fit.spec.suspected_cluster:
        sentences.append(
            f"Rows with the same {column} are not independent, so what follows overstates the "
            f"evidence. Fit again with cluster={column!r}."
        )
    single = [chain for chain in real if len(set(chain.leading_term)) == 1]
    sentences += [_describe_main_effect(fit, chain) for chain in single[:MAX_DESCRIBED_TERMS]]
    interactions = findings.list_interactions()[:MAX_DESCRIBED_TERMS]
    sentences += [_describe_interaction(fit, chain) for chain in interactions]
    active = tuple(sorted({j for chain in real for term in chain.lowest_order_terms for j in term}))
    sentences += _describe_unresolved(fit, real, active)
    is_curved = design.is_centre_point.any() and excludes_zero(
        summarize_draws(surface.curvature, fit.options.level)
    )
    if is_curved:
        sentences.append(
            "The response is curved: centre points minus corners is "
            f"{_format_estimate(fit, surface.curvature)}. Two levels cannot identify which "
            "factor causes the curvature, or where the optimum lies."
        )
    if design.numeric_factors.keys() & set(active):
        sentences.append(_describe_optimum(fit))
    elif real or is_curved:
        sentences.append(_describe_best_setting(fit, active))
    return sentences


def _describe_unresolved(
    fit: FactorialResult, real: list[AliasChain], active: Term
) -> Iterator[str]:
    regression, design, findings = get_regression(fit), fit.data.design, get_findings(fit)
    marginal = [chain for chain in findings.list_chains(adjusted=False) if chain not in real]
    if not (real or marginal):
        largest = findings.chains[int(np.abs(np.median(findings.draws, axis=0)).argmax())]
        yield (
            f"Every effect on {describe_outcome(fit)} is unresolved: the data neither establish "
            f"nor rule out one. The largest is that of {_format_largest(fit, largest)}."
        )
    elif not real:
        yield f"No effect on {describe_outcome(fit)} is established."
    if marginal:
        yield (
            f"Suggestive, but unresolved after allowing for the "
            f"{format_count(len(findings.labels), 'contrast')} looked at: "
            f"{'; '.join(_format_largest(fit, chain) for chain in marginal[:MAX_DESCRIBED_TERMS])}."
        )
    mentioned = {*active, *(j for chain in marginal for j in chain.leading_term)}
    blocked = {chain.leading_term for chain in regression.blocked_chains}
    fitted = {j for term in regression.terms for j in term if (j,) not in blocked}
    if real and (names := [design.factors[j].name for j in sorted(fitted - mentioned)]):
        subject = "effects of {} are" if names[1:] else "effect of {} is"
        yield f"The {subject.format(format_list(names, 12))} unresolved."


def _describe_main_effect(fit: FactorialResult, chain: AliasChain) -> str:
    surface, design, findings = get_surface(fit), fit.data.design, get_findings(fit)
    term, outcome = chain.leading_term, describe_outcome(fit)
    factor, index = design.factors[term[0]], findings.find_largest(chain)
    draws = findings.draws[:, index]
    if len(term) > 1:
        return (
            f"{outcome} is curved in {factor.name}: the mean at {factor.low} and {factor.high} "
            f"minus that at {factor.get_level(0)} is {_format_estimate(fit, draws)}."
        )
    if findings.chains.count(chain) > 1:
        return (
            f"{factor.name} affects {outcome}. The largest clear difference between its levels is "
            f"{findings.labels[index]}: {_format_estimate(fit, draws)}."
        )
    is_positive, suffix = np.median(draws) > 0, ""
    if surface.likelihood.has_log_link:
        ratio = np.exp(surface.link_effects[:, index])
        suffix = f", a ratio of {_format_estimate(fit, ratio, show_level=False)}"
    return (
        f"{design.format_chain(chain)} at {factor.high} rather than {factor.low} "
        f"{'raises' if is_positive else 'lowers'} {outcome} by "
        f"{_format_estimate(fit, draws if is_positive else -draws)} on average{suffix}."
    )


def _describe_interaction(fit: FactorialResult, chain: AliasChain) -> str:
    surface, design, findings = get_surface(fit), fit.data.design, get_findings(fit)
    term, size = (
        chain.leading_term,
        _format_estimate(fit, findings.draws[:, findings.find_largest(chain)]),
    )
    if len(chain.lowest_order_terms) > 1:
        return (
            f"The chain {design.format_chain(chain)} has an effect of {size}. The design cannot "
            "say which of its interactions causes it."
        )
    if findings.chains.count(chain) > 1:
        names = format_list(design.factors[j].name for j in term)
        return f"{names} interact. The largest clear contrast is {_format_largest(fit, chain)}."
    # Describe the factor with the smallest main effect, which its average describes worst.
    main_effects = surface.compute_contrasts([(j,) for j in term]).mean(axis=0)
    index, given = split_interaction(term)[int(np.abs(main_effects).argmin())]
    draws, factor = surface.compute_conditional_effects(index, given), design.factors[index]
    conditions = [design.format_setting(row, given) for row in design.build_grid(given)[:, given]]
    benefit = summarize_draws(draws if fit.options.goal == "high" else -draws, fit.options.level)
    others = format_list(design.factors[j].name for j in given)
    summary = f"The effect of {factor.name} depends on {others}"
    if np.sum(benefit["lower"] > 0) == np.sum(benefit["median"] > 0) == 1:
        summary = f"{factor.name} helps only with {conditions[benefit['lower'].argmax()]}"
    changes = [
        f"{_format_estimate(fit, x, show_level=False)} with {condition}"
        for condition, x in zip(conditions[:4], draws.T, strict=False)
    ]
    return (
        f"{summary}: setting it to {factor.high} changes {describe_outcome(fit)} by "
        f"{'; '.join(changes)}{'; ...' * (len(conditions) > 4)}. "
        f"The interaction {design.format_term(term)} is {size}."
    )


def _describe_best_setting(fit: FactorialResult, active: Term) -> str:
    ranking, design = rank_settings(fit), fit.data.design
    best = ranking.settings[0]
    if not active or design.find_centre_points(best[None]).any():
        active = tuple(range(len(best)))
    is_match = (ranking.settings[:, active] == best[list(active)]).all(axis=1)
    draws = ranking.draws[:, is_match].mean(axis=1)
    return (
        f"For the {fit.options.goal}est outcome, choose "
        f"{design.format_setting(best[list(active)], active)} (probability of being "
        f"best: {format_probability(ranking.prob_best[is_match].sum())}), where "
        f"{describe_outcome(fit)} is predicted to be "
        f"{_format_estimate(fit, draws, show_level=False)}."
    ) + " That setting was never run: confirm it first." * (not ranking.row_counts[is_match].any())


def _describe_optimum(fit: FactorialResult) -> str:
    design, optimum = fit.data.design, locate_optimum(fit)
    rows = compute_optimum(fit).to_numpy()[:, :4]
    parts = [f"{name} to {format_interval(*limits)}" for name, *limits in rows]
    if others := tuple(j for j in range(len(design.factors)) if j not in design.numeric_factors):
        parts.append(design.format_setting(optimum.setting[list(others)], others))
    kind = "maximum" if fit.options.goal == "high" else "minimum"
    probability = {name: format_probability(x) for name, x in optimum.probabilities.items()}
    saddle = f"; a saddle, {probability['prob_saddle']}" if len(rows) > 1 else ""
    return (
        f"For the {fit.options.goal}est outcome, set {format_list(parts, 20)}. The probability "
        f"that the surface has a {kind} is {probability[f'prob_{kind}']}{saddle}."
    ) + " The optimum may lie beyond the ranges that were run: extend them." * (
        optimum.probabilities["prob_inside"] < fit.options.level
    )


def _format_largest(fit: FactorialResult, chain: AliasChain) -> str:
    findings = get_findings(fit)
    index = findings.find_largest(chain)
    label = f" [{findings.labels[index]}]" * (findings.chains.count(chain) > 1)
    name = fit.data.design.format_term(chain.leading_term)
    return f"{name}{label}, {_format_estimate(fit, findings.draws[:, index])}"


def _format_estimate(fit: FactorialResult, draws: Array, *, show_level: bool = True) -> str:
    median, lower, upper = map(float, summarize_draws(draws, fit.options.level).values())
    return format_interval(median, lower, upper, fit.options.level if show_level else None)
