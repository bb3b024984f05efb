// Abundance at many sites, from repeated counts, removal passes or distance bands.
//
//   N ~ zero-inflated negative binomial, summed out with no upper bound; either term may be absent
//   log lambda = log(abundance * area) + X * abundance_slope + cluster effects
//   logit p    = logit(detection) + W * detection_slope + detection cluster effects
// survey 1: count ~ binomial(N, p); p may have a beta distribution over visits and over sites
//        2: count ~ binomial(N - earlier catches, p)
//        3: counts ~ multinomial over bands; the second predictor is log(detection_scale)
// A site in each season is a separate site here; a trend and round effects are columns of X and W.
functions {
  #include functions/priors.stan
  #include functions/abundance.stan
  #include functions/repeated_counts.stan
  #include functions/beta_binomial_counts.stan
  #include functions/multinomial_counts.stan
  #include functions/group_effects.stan
  #include functions/site_predictors.stan
}
data {
  int<lower=1, upper=3> survey;                      // see above
  int<lower=1> n_sites;                              // each has at least one count
  int<lower=1> n_counts;
  int<lower=1> n_rows;                               // distinct rows of the detection model
  array[n_counts] int<lower=1, upper=n_sites> site;  // ascending; passes are in order
  array[n_counts] int<lower=1, upper=n_rows> row;
  array[n_counts] int<lower=0> count;
  vector<lower=0>[n_sites] area;                     // all 1 for no offset
  vector<lower=0>[n_sites] weight;                   // number of identical sites; usually all 1
  int<lower=0> K, L;                                 // covariates of abundance and of detection
  matrix[n_sites, K] X;                              // preferably centred; no intercept column
  matrix[n_rows, L] W;
  int<lower=0> C, D;                                 // cluster columns of abundance and detection
  array[C] int<lower=1> level_count;
  array[D] int<lower=1> detection_level_count;
  array[C, n_sites] int<lower=1> level;              // numbered through all the columns
  array[D, n_rows] int<lower=1> detection_level;
  int<lower=0, upper=1> has_dispersion, has_zero_inflation;
  int<lower=0, upper=(survey == 1)> has_visit_sd, has_site_sd;
  int<lower=0, upper=(survey == 3)> has_hazard_shape;  // 0 for half-normal detection
  int<lower=0, upper=has_hazard_shape> has_hazard_share;  // 1 mixes it with hazard-rate detection
  int<lower=0> n_breaks;                             // 0 unless survey is 3
  vector<lower=0>[n_breaks] breaks;                  // the edges of the bands
  array[n_rows] int<lower=1> band;                   // read if survey is 3
  int<lower=1, upper=2> dimension;                   // 1 for lines, 2 for points
  vector[4] prior_abundance, prior_detection, prior_detection_scale, prior_hazard_shape,
            prior_hazard_share, prior_dispersion, prior_zero_inflation, prior_visit_sd,
            prior_site_sd, prior_cluster_sd, prior_detection_cluster_sd;  // as in priors.stan
  array[K] vector[4] prior_abundance_slope;
  array[L] vector[4] prior_detection_slope;
  // Partial non-centring, which does not affect the posterior. Zeros are valid. The response
  // estimates log(lambda * p / area). See functions/group_effects.stan.
  vector[n_sites] working_response;
  vector<lower=0>[n_sites] working_weight;
  matrix<lower=0>[sum(level_count), C] overlap;
  matrix<lower=0>[C, C] crossing;
}
transformed data {
  int max_visits = max(count_visits(site, n_sites));
  array[sum(level_count)] int column = list_level_columns(level_count);
  array[sum(detection_level_count)] int detection_column
    = list_level_columns(detection_level_count);
  // The parts of the sums over N that depend on the data alone.
  tuple(array[n_sites, max_visits] int, array[n_sites + 1] int, array[n_sites] int) visits
    = index_visits(count, site, row, weight);
  int batch_count = size(find_batch_starts(visits.1, weight)) - 1;
  array[batch_count + 1] int batch_start = find_batch_starts(visits.1, weight);
  array[batch_count] vector[find_max_degree(visits.1) + 1] log_coefficients
    = tabulate_log_coefficients(visits.1[batch_start[1 : batch_count]]);
  matrix[count_grid_nodes(max_visits, max(count)), 2] grid = build_grid(max_visits, max(count));
  tuple(array[n_counts + n_sites] int, array[n_counts + n_sites] int) table_index
    = index_tables(count, site, row, visits.1);
}
parameters {
  vector<lower=0, upper=1>[survey < 3] detection;    // p at W = 0
  vector<lower=0>[survey == 3] detection_scale;
  vector<lower=0>[has_hazard_shape] hazard_shape;
  vector<lower=0, upper=1>[has_hazard_share] hazard_share;
  vector[L] detection_slope;
  // The offset makes the sampler move in the log expected count, which the counts determine well.
  real<offset=-approximate_log_detection(survey, detection, detection_scale, max_visits, breaks,
                                         dimension)> log_abundance;
  vector[K] abundance_slope;
  vector<lower=0>[has_dispersion] dispersion;        // var(N) = lambda + dispersion * lambda^2
  vector<lower=0, upper=1>[has_zero_inflation] zero_inflation;
  vector<lower=0>[has_visit_sd] visit_sd;            // about the sd of logit(p) between visits
  vector<lower=0>[has_site_sd] site_sd;              // and between sites
  vector<lower=0>[C] cluster_sd;
  vector<lower=0>[D] detection_cluster_sd;
  vector[size(column)] standardised_effect;
  vector<multiplier=detection_cluster_sd[detection_column]>[size(detection_column)]
    detection_cluster_effect;
}
transformed parameters {
  real abundance = exp(log_abundance);               // lambda at area = 1 and X = 0
  jacobian += log_abundance;                         // the prior is on abundance, not on its log
  vector[size(column)] cluster_effect;
  if (C > 0) {
    real log_count = log_abundance + approximate_log_detection(survey, detection, detection_scale,
                                                               max_visits, breaks, dimension);
    cluster_effect = group_effects_jacobian(
      standardised_effect, cluster_sd, 1 + mean(working_weight) * sum(dispersion),
      working_response - compute_linear_predictor(log_count, X, abundance_slope), working_weight,
      level_count, level, overlap, crossing);
  }
}
model {
  abundance ~ prior(prior_abundance);
  detection ~ prior(prior_detection);
  detection_scale ~ prior(prior_detection_scale);
  hazard_shape ~ prior(prior_hazard_shape);
  hazard_share ~ prior(prior_hazard_share);
  dispersion ~ prior(prior_dispersion);
  zero_inflation ~ prior(prior_zero_inflation);
  visit_sd ~ prior(prior_visit_sd);
  site_sd ~ prior(prior_site_sd);
  cluster_sd ~ prior(prior_cluster_sd);
  detection_cluster_sd ~ prior(prior_detection_cluster_sd);
  abundance_slope ~ column_priors(prior_abundance_slope);
  detection_slope ~ column_priors(prior_detection_slope);
  cluster_effect ~ normal(0, cluster_sd[column]);
  detection_cluster_effect ~ normal(0, detection_cluster_sd[detection_column]);

  // Detection with this squared coefficient of variation between sites gives counts with the
  // means and covariances of fewer animals, which are more dispersed and easier to detect.
  real p = sum(detection);
  real site_variance = dot_self(site_sd) * square(1 - p) / (1 + dot_self(site_sd) * p * (1 - p));
  real alpha = sum(dispersion) + site_variance * (1 + sum(dispersion));
  alpha = has_dispersion || has_site_sd || has_visit_sd ? fmax(alpha, 1e-8) : 0;
  p *= 1 + site_variance;
  // With both dispersion and zero_inflation, abundance is the mean over all sites.
  real intercept = log_abundance - log1p(site_variance)
                   - has_dispersion * sum(log1m(zero_inflation));
  vector[n_sites] log_lambda
    = log(area) + compute_predictor(intercept, X, abundance_slope, cluster_effect, level);
  vector[n_rows] eta = compute_predictor(
    survey < 3 ? logit(p) : log(detection_scale[1]), W, detection_slope, detection_cluster_effect,
    detection_level);
  if (has_visit_sd) {
    count ~ beta_binomial_counts(row, log_lambda, eta, inv(dot_self(visit_sd) * p * (1 - p) + 1e-8),
                                 alpha, sum(zero_inflation), weight, visits, table_index, grid);
  } else if (survey == 1) {
    count ~ repeated_counts(site, log_lambda, eta[row], alpha, sum(zero_inflation), weight,
                            visits.1, batch_start, log_coefficients);
  } else {
    vector[n_counts] log_p = survey == 2 ? compute_log_catch_probabilities(eta, row, site)
                             : compute_log_band_probabilities(exp(eta), hazard_shape, hazard_share,
                                                              breaks, band, dimension)[row];
    count ~ multinomial_counts(site, log_lambda, log_p, alpha, sum(zero_inflation), weight);
  }
}
