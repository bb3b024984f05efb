// Occupancy of many sites, from detections on repeated visits (MacKenzie and others 2002, 2003).
//
//   count ~ bernoulli(p) at an occupied site, and 0 at any other
//   logit p = logit(detection) + W * detection_slope + detection cluster effects
//   logit P(occupied in season 1) = logit(occupancy) + X * occupancy_slope + cluster effects
//
// Between seasons an empty site is colonised, or an occupied one becomes empty, with constant
// probabilities. A forward recursion sums out the states.
functions {
  #include functions/priors.stan
  #include functions/site_predictors.stan
}
data {
  int<lower=1> n_sites;
  int<lower=1> n_seasons;
  int<lower=1> n_counts;                             // omit missed visits
  int<lower=1> n_rows;                               // distinct rows of the detection model
  array[n_counts] int<lower=1, upper=n_sites> site;
  array[n_counts] int<lower=1, upper=n_seasons> season;
  array[n_counts] int<lower=1, upper=n_rows> row;
  array[n_counts] int<lower=0, upper=1> count;       // 1 for a detection
  vector<lower=0>[n_sites] weight;                   // number of identical sites; usually all 1
  int<lower=0> K, L;                                 // covariates of occupancy and of detection
  matrix[n_sites, K] X;                              // preferably centred; no intercept column
  matrix[n_rows, L] W;
  int<lower=0> C, D;                                 // cluster columns of occupancy and detection
  array[C] int<lower=1> level_count;
  array[D] int<lower=1> detection_level_count;
  array[C, n_sites] int<lower=1> level;              // numbered through all the columns
  array[D, n_rows] int<lower=1> detection_level;
  vector[4] prior_occupancy, prior_detection, prior_colonisation, prior_extinction,
            prior_cluster_sd, prior_detection_cluster_sd;  // see functions/priors.stan
  array[K] vector[4] prior_occupancy_slope;
  array[L] vector[4] prior_detection_slope;
}
transformed data {
  array[sum(level_count)] int column = list_level_columns(level_count);
  array[sum(detection_level_count)] int detection_column
    = list_level_columns(detection_level_count);
  array[n_seasons] vector[n_sites] is_undetected = rep_array(ones_vector(n_sites), n_seasons);
  for (j in 1 : n_counts) {
    is_undetected[season[j], site[j]] *= 1 - count[j];
  }
}
parameters {
  real<lower=0, upper=1> detection;                  // p at W = 0
  vector[L] detection_slope;
  real<lower=0, upper=1> occupancy;                  // in season 1, at X = 0
  vector[K] occupancy_slope;
  vector<lower=0, upper=1>[n_seasons > 1] colonisation;
  vector<lower=0, upper=1>[n_seasons > 1] extinction;
  vector<lower=0>[C] cluster_sd;
  vector<lower=0>[D] detection_cluster_sd;
  vector<multiplier=cluster_sd[column]>[size(column)] cluster_effect;
  vector<multiplier=detection_cluster_sd[detection_column]>[size(detection_column)]
    detection_cluster_effect;
}
model {
  occupancy ~ prior(prior_occupancy);
  detection ~ prior(prior_detection);
  colonisation ~ prior(prior_colonisation);
  extinction ~ prior(prior_extinction);
  cluster_sd ~ prior(prior_cluster_sd);
  detection_cluster_sd ~ prior(prior_detection_cluster_sd);
  occupancy_slope ~ column_priors(prior_occupancy_slope);
  detection_slope ~ column_priors(prior_detection_slope);
  cluster_effect ~ normal(0, cluster_sd[column]);
  detection_cluster_effect ~ normal(0, detection_cluster_sd[detection_column]);

  vector[n_rows] logit_p = compute_predictor(logit(detection), W, detection_slope,
                                             detection_cluster_effect, detection_level);
  array[2] vector[n_rows] log_outcome = {log1m_inv_logit(logit_p), log_inv_logit(logit_p)};
  // The log probability of each site's counts in each season, if it is occupied.
  array[n_seasons] vector[n_sites] log_history = rep_array(zeros_vector(n_sites), n_seasons);
  for (j in 1 : n_counts) {
    log_history[season[j], site[j]] += log_outcome[count[j] + 1, row[j]];
  }
  // The probability that each site is occupied, given its counts in the earlier seasons.
  vector[n_sites] psi = inv_logit(compute_predictor(logit(occupancy), X, occupancy_slope,
                                                    cluster_effect, level));
  for (t in 1 : n_seasons) {
    // A detected site's history stays on the log scale, where it cannot underflow.
    vector[n_sites] occupied = psi .* exp(is_undetected[t] .* log_history[t]);
    vector[n_sites] total = occupied + is_undetected[t] .* (1 - psi);
    target += dot_product(weight, log(total) + (1 - is_undetected[t]) .* log_history[t]);
    if (t < n_seasons) {
      psi = colonisation[1] + (1 - extinction[1] - colonisation[1]) * occupied ./ total;
    }
  }
}
