/**
 * Inverse link. A new link needs a branch here and a record in pywrap/components/links.py.
 *
 * @param eta Linear predictor
 * @param link 1 logit, 2 probit, 3 complementary log-log
 * @return The probabilities of an event and of a non-event, each accurate near 0
 */
array[] vector apply_inverse_link(vector eta, int link) {
  if (link == 1) {
    return {inv_logit(eta), inv_logit(-eta)};
  } else if (link == 2) {
    return {0.5 * erfc(eta / -sqrt2()), 0.5 * erfc(eta / sqrt2())};
  } else if (link == 3) {
    vector[rows(eta)] hazard = exp(fmin(eta, 30));  // the cap prevents overflow
    return {-expm1(-hazard), exp(-hazard)};
  }
  fatal_error("link must be a code that apply_inverse_link defines, got ", link);
}

/**
 * Link function, by bisection of the inverse link. It has no gradient: use it on data.
 *
 * @param probability Probability of an event
 * @param link As in apply_inverse_link
 * @return The linear predictor that gives this probability
 */
real apply_link(data real probability, int link) {
  real eta = 0;
  for (i in 1:70) {
    eta += 2 ^ (10.0 - i) * (apply_inverse_link([eta]', link)[1, 1] < probability ? 1 : -1);
  }
  return eta;
}
