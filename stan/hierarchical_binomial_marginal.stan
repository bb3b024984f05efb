/**
 * Partially pooled rates, with the units integrated out:
 *
 *   events[j] ~ binomial(trials[j], inv_logit(theta[j])), or poisson(trials[j] * exp(theta[j]))
 *   theta[j] ~ normal(baseline[j] + mu + X[j] * beta, tau)
 *   but with probability outlier_share, the standard deviation is hypot(tau, outlier_sd)
 *
 * Only mu, beta and tau are sampled. The binomial without outliers is hierarchical_binomial.stan.
 * With table_shape all zeros, each gradient integrates every unit. pywrap passes a table of those
 * integrals instead, so that the cost of a gradient does not depend on the number of units.
 * The table holds this likelihood: after changing the likelihood, do not pass pywrap's table.
 */
functions {
  #include functions/priors.stan
  #include functions/large_binomial.stan
  #include functions/rate_families.stan
  #include functions/unit_integral.stan
  #include functions/likelihood_table.stan
}
data {
  int<lower=1> J;                           // units
  int<lower=0> K;                           // covariates
  int<lower=0, upper=1> is_poisson;         // 1 if trials holds exposures
  vector<lower=0>[J] trials;                // reals: they may exceed 2^31
  vector<lower=0, upper=trials + (is_poisson ? positive_infinity() : 0)>[J] events;
  vector[J] baseline;                       // offset: the link of an expected rate, or zeros
  matrix[J, K] X;                           // covariates, best centred; no intercept
  real<lower=0, upper=1> outlier_share;     // 0 gives a normal population
  real<lower=0> outlier_sd;                 // of an outlier's further effect
  vector[4] mu_prior;                       // see functions/priors.stan
  vector[4] beta_prior;                     // on each coefficient
  vector[4] tau_prior;                      // truncated at zero
  int<lower=0, upper=1> prior_only;         // 1 ignores the events
  int<lower=0, upper=1> pointwise;          // 1 adds rate, log_lik and events_rep

  // Tuning; see functions/likelihood_table.stan. With table_shape all zeros, omit the rest.
  // Its entries: terms of each series; rows of directions; rows and columns of the table; and
  // the number of units, from the first, that the table covers.
  array[5] int<lower=0> table_shape;
  vector<lower=1>[table_shape[1] ? J : 0] multiplicity;  // identical units that each row stands for
  vector<lower=0>[table_shape[1] ? 3 : 0] tau_domain;    // minimum, maximum and scale of tau
  matrix[K + 1, table_shape[1]] mode_series;             // mode of mu and beta, given tau
  matrix[K + 1, table_shape[1]] log_sd_series;           // their log sd, given tau
  matrix[2, table_shape[1]] limit_series;                // log extent of the table, given tau
  matrix[table_shape[2], K + 1] directions;              // scaled rows of the design matrix
  matrix[table_shape[3], table_shape[4]] table;          // Chebyshev coefficients
}
transformed data {
  int M = outlier_share > 0 ? 2 : 1;  // components of the population
  vector[M] log_share = log(head([1 - outlier_share, outlier_share]', M));
  int is_tuned = table_shape[1] > 0;
  vector[J] weight = is_tuned ? multiplicity : ones_vector(J);
  real tau_min = is_tuned ? tau_domain[1] : 0;
  real tau_max = is_tuned ? tau_domain[2] : positive_infinity();
}
parameters {
  // Standard deviation between units. The bounds exclude under 1e-5 of the posterior.
  real<lower=tau_min, upper=tau_max> tau;
  // The typical unit's theta, and the coefficients. Both are non-centred given tau.
  real<offset=evaluate_series(mode_series[ : 1], tau, tau_domain)[1],
       multiplier=exp(evaluate_series(log_sd_series[ : 1], tau, tau_domain)[1])> mu;
  vector<offset=evaluate_series(mode_series[2 : K + 1], tau, tau_domain),
         multiplier=exp(evaluate_series(log_sd_series[2 : K + 1], tau, tau_domain))>[K] beta;
}
model {
  mu ~ prior(mu_prior);
  beta ~ prior(beta_prior);
  tau ~ prior(tau_prior);

  if (!prior_only) {
    vector[M] sd = head([tau, hypot(tau, outlier_sd)]', M);
    int tabulated_count = 0;
    if (table_shape[5] > 0) {
      vector[K + 1] mode = evaluate_series(mode_series, tau, tau_domain);
      real tabulated = look_up_log_likelihood(append_row(mu, beta) - mode, tau, tau_domain,
                                              limit_series, directions, table);
      if (!is_nan(tabulated)) {  // outside the table, every unit is integrated
        target += tabulated;
        tabulated_count = table_shape[5];
      }
    }
    for (j in tabulated_count + 1 : J) {
      real eta = baseline[j] + mu + dot_product(X[j], beta);
      target += weight[j] * log_sum_exp(integrate_components(events[j], trials[j], eta, sd,
                                                             log_share, is_poisson));
    }
  }
}
generated quantities {
  vector[pointwise * J] rate;
  vector[pointwise * J] log_lik;     // with the unit's rate integrated out: for leaving units out
  vector[pointwise * J] events_rep;  // of a new unit with the same covariates and trials
  for (j in 1 : pointwise * J) {
    real eta = baseline[j] + mu + dot_product(X[j], beta);
    vector[M] sd = head([tau, hypot(tau, outlier_sd)]', M);
    vector[M] log_joint = integrate_components(events[j], trials[j], eta, sd, log_share,
                                               is_poisson);
    int k = categorical_rng(softmax(prior_only ? log_share : log_joint));
    real theta = unit_theta_rng(events[j], (1 - prior_only) * trials[j], eta, sd[k], is_poisson);
    rate[j] = compute_rate(theta, is_poisson);
    log_lik[j] = log_sum_exp(log_joint);
    theta = normal_rng(eta, sd[categorical_rng(exp(log_share))]);
    events_rep[j] = events_rng(trials[j], theta, is_poisson);
  }
}
