// Probit regression for a factorial experiment:
//   events ~ binomial(trials, p),  p = Phi(intercept + X * coefficients)
// With overdispersion, events are beta-binomial with mean p and intraclass correlation
//   dispersion / (dispersion + mean trials),
// so their variance is about 1 + dispersion times the binomial's.
// Each group of coefficients has an ordinary or a spike-and-slab prior.
functions {
  #include functions/priors.stan
  #include functions/shrinkage.stan
  #include functions/links.stan
  #include functions/binomial_families.stan

  /**
   * Ratio of the beta-binomial's standard errors to the binomial's.
   *
   * @param dispersion Empty for the binomial
   * @param trials Trials in each row
   * @param copies Number of times that each row occurs
   */
  real compute_inflation(vector dispersion, data vector trials, data vector copies) {
    if (rows(dispersion) == 0) {
      return 1;
    }
    real total_trials = dot_product(copies, trials);
    real correlation = dispersion[1] / (dispersion[1] + total_trials / sum(copies));
    real effective_trials = dot_product(copies .* trials, inv(1 + (trials - 1) * correlation));
    return sqrt(total_trials / effective_trials);
  }
}
data {
  int<lower=1> N;                         // rows
  int<lower=1> K;                         // coefficients, not counting the intercept
  matrix[N, K] X;                         // design matrix: terms, then any covariates and blocks
  vector<lower=0>[N] trials;              // 1 for a 0/1 outcome; reals, as counts may exceed 2^31
  vector<lower=0, upper=trials>[N] events;
  vector<lower=0>[N] copies;              // times that each row occurs; 1 for raw data
  int<lower=0, upper=1> overdispersed;    // 0 for the binomial, 1 for the beta-binomial

  // Priors, encoded as in functions/priors.stan and functions/shrinkage.stan.
  int<lower=0, upper=1> has_intercept;    // 0 fixes the intercept at 0
  vector[4] prior_intercept;              // read only if there is an intercept
  int<lower=1> G;                         // groups of consecutive coefficients that share a prior
  array[G] int<lower=1> group_size;       // coefficients in each group
  array[G] vector[4] prior;               // each group's slab: flat, normal or Student t
  vector<lower=0, upper=1>[G] inclusion;  // probability of the slab; 1 for no spike
  vector<lower=0>[G] spike;               // the spike's sd, before overdispersion inflates it
  vector[4] prior_dispersion;             // read only if overdispersed

  // Partial non-centring of the intercept and then the coefficients: each is sampled as
  // (value - centre) / inflation^noncentring. The posterior does not depend on these, and
  // zeros are valid. With few overdispersed rows, point estimates and ones avoid a funnel.
  vector[has_intercept + K] centre;
  vector<lower=0, upper=1>[has_intercept + K] noncentring;

  int<lower=0, upper=1> prior_only;       // 1 omits the likelihood
  int<lower=0, upper=1> pointwise;        // 1 writes log_lik and events_rep
}
transformed data {
  validate_prior_groups(K, group_size, prior, inclusion);
  int link = 2;  // probit; functions/links.stan lists the others
  real mean_trials = dot_product(copies, trials) / sum(copies);
}
parameters {
  vector<lower=0>[overdispersed] dispersion;
  vector<offset=head(centre, has_intercept),
         multiplier=compute_inflation(dispersion, trials, copies)
                    .^ head(noncentring, has_intercept)>[has_intercept] intercept;
  vector<offset=tail(centre, K),
         multiplier=compute_inflation(dispersion, trials, copies)
                    .^ tail(noncentring, K)>[K] coefficients;
}
model {
  real inflation = compute_inflation(dispersion, trials, copies);
  dispersion ~ prior(prior_dispersion);
  intercept ~ prior(prior_intercept);
  coefficients ~ shrinkage(inflation, group_size, prior, inclusion, spike);
  if (!prior_only) {
    array[2] vector[N] p = apply_inverse_link(sum(intercept) + X * coefficients, link);
    events ~ binomial_family(trials, copies, p, dispersion ./ (dispersion + mean_trials));
  }
}
generated quantities {
  vector[pointwise * N] log_lik;        // log likelihood of one copy of each row
  array[pointwise * N] int events_rep;  // replicated events
  if (pointwise) {
    array[2] vector[N] p = apply_inverse_link(sum(intercept) + X * coefficients, link);
    vector[overdispersed] correlation = dispersion ./ (dispersion + mean_trials);
    log_lik = compute_binomial_log_lik(events, trials, p, correlation);
    events_rep = binomial_family_rng(trials, p, correlation);
  }
}
