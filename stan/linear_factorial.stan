// Normal linear model for a factorial experiment:
//   y ~ normal(intercept + X * coefficients, sigma)
// Each group of coefficients has an ordinary, a ridge or a spike-and-slab prior.
functions {
  #include functions/priors.stan
  #include functions/shrinkage.stan
}
data {
  int<lower=1> N;                         // rows
  int<lower=1> K;                         // coefficients, not counting the intercept
  matrix[N, K] X;                         // design matrix: terms, then any covariates and blocks
  vector[N] y;                            // outcome

  // Rows may be sufficient statistics. For raw data, copies is 1 and the other two are 0.
  vector<lower=0>[N] copies;              // observations that each y is the mean of
  int<lower=0> pooled_df;                 // degrees of freedom about those means
  real<lower=0> pooled_ss;                // sum of squares about those means

  // Priors, encoded as in functions/priors.stan and functions/shrinkage.stan.
  int<lower=0, upper=1> has_intercept;    // 0 fixes the intercept at 0
  vector[4] prior_intercept;              // read only if there is an intercept
  int<lower=1> G;                         // groups of consecutive coefficients that share a prior
  array[G] int<lower=1> group_size;       // coefficients in each group
  array[G] vector[4] prior;               // each group's slab: flat, normal or Student t
  vector<lower=0, upper=1>[G] inclusion;  // probability of the slab: 1 for no spike, 0 for ridge
  vector<lower=0>[G] spike;               // the spike's sd over sigma; 1 / sqrt(k) for ridge
  vector[4] prior_sigma;                  // prior on the residual sd

  // Partial non-centring of the intercept and then the coefficients: each is sampled as
  // (value - centre) / sigma^noncentring. The posterior does not depend on these, and zeros are
  // valid. With few residual degrees of freedom, least-squares estimates and ones avoid a funnel.
  vector[has_intercept + K] centre;
  vector<lower=0, upper=1>[has_intercept + K] noncentring;

  int<lower=0, upper=1> prior_only;       // 1 omits the likelihood
  int<lower=0, upper=1> pointwise;        // 1 writes log_lik and y_rep
}
transformed data {
  validate_prior_groups(K, group_size, prior, inclusion);
  vector[N] relative_sd = inv_sqrt(copies);
}
parameters {
  real<lower=0> sigma;  // residual sd
  vector<offset=head(centre, has_intercept),
         multiplier=sigma .^ head(noncentring, has_intercept)>[has_intercept] intercept;
  vector<offset=tail(centre, K), multiplier=sigma .^ tail(noncentring, K)>[K] coefficients;
}
model {
  sigma ~ prior(prior_sigma);
  intercept ~ prior(prior_intercept);
  coefficients ~ shrinkage(sigma, group_size, prior, inclusion, spike);
  if (!prior_only) {
    y ~ normal(sum(intercept) + X * coefficients, sigma * relative_sd);
    target += -pooled_df * log(sigma) - 0.5 * pooled_ss / square(sigma);
  }
}
generated quantities {
  vector[pointwise * N] log_lik;  // log likelihood of each row
  vector[pointwise * N] y_rep;    // replicated outcome
  for (i in 1:pointwise * N) {
    real mu = sum(intercept) + X[i] * coefficients;
    log_lik[i] = normal_lpdf(y[i] | mu, sigma * relative_sd[i]);
    y_rep[i] = normal_rng(mu, sigma * relative_sd[i]);
  }
}
