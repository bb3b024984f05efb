/**
 * Partially pooled rates, with every unit a parameter:
 *
 *   events[j] ~ binomial(trials[j], rate[j])
 *   logit(rate[j]) = baseline[j] + mu + X[j] * beta + effect[j]
 *   effect[j] ~ normal(0, tau)
 *
 * hierarchical_binomial_marginal.stan has the same posterior and is much faster. This program is
 * the easier one to change.
 */
functions {
  #include functions/priors.stan
  #include functions/large_binomial.stan

  /**
   * The approximate variance of each effect given the data, mu, beta and tau.
   *
   * @param information The precision of each unit's empirical logit
   */
  vector compute_effect_variance(real tau, data vector information) {
    return inv(information + inv_square(tau));
  }
}
data {
  int<lower=1> J;                           // units
  int<lower=0> K;                           // covariates
  vector<lower=0>[J] trials;                // whole numbers, but reals: they may exceed 2^31
  vector<lower=0, upper=trials>[J] events;  // likewise
  vector[J] baseline;                       // offset: logit of an expected rate, or zeros
  matrix[J, K] X;                           // covariates, best centred; no intercept
  vector[4] mu_prior;                       // see functions/priors.stan
  vector[4] beta_prior;                     // on each coefficient
  vector[4] tau_prior;                      // truncated at zero
  int<lower=0, upper=1> prior_only;         // 1 ignores the events
  int<lower=0, upper=1> pointwise;          // 1 adds rate, log_lik and events_rep
}
transformed data {
  vector[J] empirical_logit = logit((events + 0.5) ./ (trials + 1));
  vector[J] information = (1 - prior_only) * events .* (trials - events) ./ fmax(trials, 1);
}
parameters {
  real mu;            // logit of the typical unit's rate
  vector[K] beta;     // coefficients, in logits
  real<lower=0> tau;  // standard deviation between units, in logits
  // Standardising each effect by its approximate conditional posterior avoids the funnel: this is
  // the non-centred form for a unit with few trials, and the centred form for one with millions.
  // The offset and the multiplier affect the sampler's speed, and not the posterior.
  vector<offset=compute_effect_variance(tau, information) .* information
                .* (empirical_logit - baseline - mu - X * beta),
         multiplier=sqrt(compute_effect_variance(tau, information))>[J] effect;
}
model {
  mu ~ prior(mu_prior);
  beta ~ prior(beta_prior);
  tau ~ prior(tau_prior);
  effect ~ normal(0, tau);

  if (!prior_only) {
    // binomial_logit, for counts that are reals
    vector[J] theta = baseline + mu + X * beta + effect;
    target += dot_product(events, theta) - dot_product(trials, log1p_exp(theta));
  }
}
generated quantities {
  vector[pointwise * J] rate;
  vector[pointwise * J] log_lik;     // given the unit's own rate
  vector[pointwise * J] events_rep;  // likewise
  for (j in 1 : pointwise * J) {
    real theta = baseline[j] + mu + X[j] * beta + effect[j];
    rate[j] = inv_logit(theta);
    log_lik[j] = lchoose(trials[j], events[j]) + events[j] * theta - trials[j] * log1p_exp(theta);
    events_rep[j] = large_binomial_rng(trials[j], rate[j]);
  }
}
