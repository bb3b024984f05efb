// Abundance at many sites from repeated counts: the N-mixture model (Royle 2004).
//
//   count ~ binomial(N[site], p),    logit(p) = logit(detection) + W * detection_slope
//   N     ~ family(lambda),          lambda   = abundance * area * exp(X * abundance_slope)
//
// N is Poisson, negative binomial or zero-inflated Poisson, and is summed out with no upper bound.
// Sampling is fastest when sites with equal counts are adjacent, and identical sites are merged
// into one with a larger `weight`. Neither changes the posterior.
functions {
  #include functions/priors.stan
  #include functions/abundance.stan
  #include functions/repeated_counts.stan
}
data {
  int<lower=1> n_sites;                              // visited or not
  int<lower=1> n_counts;                             // omit missed visits
  array[n_counts] int<lower=1, upper=n_sites> site;  // the site of each count, in any order
  array[n_counts] int<lower=0> count;                // animals counted on one visit
  int<lower=0> K;                                    // number of covariates of abundance
  matrix[n_sites, K] X;                              // preferably centred; no intercept column
  int<lower=0> L;                                    // number of covariates of detection
  matrix[n_counts, L] W;                             // preferably centred; no intercept column
  vector<lower=0>[n_sites] area;                     // all 1 for no offset
  vector<lower=0>[n_sites] weight;                   // number of identical sites; usually all 1
  int<lower=1, upper=3> family;                      // Poisson, negative binomial, zero-inflated
  vector[4] prior_abundance;                         // priors: see functions/priors.stan
  vector[4] prior_detection;
  vector[4] prior_abundance_slope;
  vector[4] prior_detection_slope;
  vector[4] prior_dispersion;                        // used by family 2
  vector[4] prior_zero_inflation;                    // used by family 3
  int<lower=0, upper=1> prior_only;                  // 1 omits the likelihood
  int<lower=0, upper=1> pointwise;                   // 1 adds log_lik, N and count_rep
}
transformed data {
  vector[n_sites] log_area = log(area);

  // The parts of the sums over N that depend on the counts alone.
  array[n_sites, max(count_visits(site, n_sites))] int history
    = tabulate_histories(count, site, n_sites);
  int batch_count = size(find_batch_starts(history, weight)) - 1;
  array[batch_count + 1] int batch_start = find_batch_starts(history, weight);
  array[batch_count] vector[find_max_degree(history) + 1] log_coefficients
    = tabulate_log_coefficients(history[batch_start[1 : batch_count]]);

  // From 0 to 1: how closely the counts tie detection_slope to detection. It grows with the counts.
  real mean_count = dot_product(weight[site], to_vector(count)) / sum(weight[site]);
  real coupling = prior_only ? 0 : mean_count / (mean_count + 10);
  matrix[L, L] W_moments = W' * diag_pre_multiply(weight[site], W) / sum(weight[site]);
}
parameters {
  // The counts determine lambda * p and the slopes of log(p) far better than they determine p.
  // The multiplier and the offset make the sampler move in those quantities, which removes a
  // curved ridge from the posterior. They do not change the model.
  real<lower=0, upper=1> detection;                  // p at W = 0
  vector<multiplier=inv(1 - coupling * detection)>[L] detection_slope;
  real<offset=-approximate_mean_log_detection(detection, coupling * detection_slope, W_moments)>
    log_abundance;
  vector[K] abundance_slope;
  vector<lower=0>[family == 2] dispersion;           // var(N) = lambda + dispersion * lambda^2
  vector<lower=0, upper=1>[family == 3] zero_inflation;  // probability of a structural zero
}
transformed parameters {
  real abundance = exp(log_abundance);               // lambda at area = 1 and X = 0
  jacobian += log_abundance;                         // the prior is on abundance, not on its log
}
model {
  target += prior_lpdf(abundance | prior_abundance);
  target += prior_lpdf(detection | prior_detection);
  target += prior_lpdf(abundance_slope | prior_abundance_slope);
  target += prior_lpdf(detection_slope | prior_detection_slope);
  target += prior_lpdf(dispersion | prior_dispersion);
  target += prior_lpdf(zero_inflation | prior_zero_inflation);

  if (!prior_only) {
    vector[n_sites] log_lambda = compute_linear_predictor(log_abundance, X, abundance_slope)
                                 + log_area;
    vector[n_counts] logit_p = compute_linear_predictor(logit(detection), W, detection_slope);
    target += repeated_counts_lpmf(count | site, log_lambda, logit_p, sum(dispersion),
                                   sum(zero_inflation), weight, history, batch_start,
                                   log_coefficients);
  }
}
generated quantities {
  vector[pointwise ? n_sites : 0] log_lik;           // by site, with N summed out; unweighted
  vector[pointwise ? n_sites : 0] N;                 // real, as its tail can exceed 32 bits
  array[pointwise ? n_counts : 0] int count_rep;     // a replicate survey, with new N
  if (pointwise) {
    vector[n_sites] log_lambda = compute_linear_predictor(log_abundance, X, abundance_slope)
                                 + log_area;
    vector[n_counts] logit_p = compute_linear_predictor(logit(detection), W, detection_slope);
    (log_lik, N) = evaluate_sites_rng(count, site, log_lambda, logit_p, sum(dispersion),
                                      sum(zero_inflation), history, batch_start, log_coefficients);
    vector[n_sites] N_rep = site_abundance_rng(log_lambda, sum(dispersion), sum(zero_inflation));
    count_rep = repeated_counts_rng(N_rep[site], inv_logit(logit_p));
  }
}
