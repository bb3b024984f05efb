// Quantal dose-response curves, averaged over links and over variants of each curve.
//   P(response) = background + (1 - background) plateau F(link_origin + link_scale z)
//   z = intercept + slope (x - shift) + time_slope ln(time)
// F is an inverse link, or its complement on a falling curve. `shift` sums normal cluster effects.
// A variant may fix plateau at 1. Hormesis multiplies background by exp(-hormesis relative_dose).
// With times, a batch is the subjects at risk in (start, time], and the background is a constant
// hazard. Responses are binomial or beta-binomial. On a curve with dose errors, the batches of a
// treated cell share one beta-distributed probability. Slopes are as in logistic.stan.
functions {
  #include functions/priors.stan
  #include functions/links.stan
  #include functions/binomial_families.stan
  #include functions/dose_curve.stan
  #include functions/group_effects.stan
  #include functions/dose_mixture.stan
  #include functions/quantal_cells.stan
}
data {
  int<lower=1> N, M, G, U;                 // cells, batches, curves, and units (see `level`)
  array[N] int<lower=1, upper=G> curve;    // of each cell, sorted
  array[N] int<lower=1, upper=U> unit;     // of each cell
  array[N] int<lower=0, upper=3> kind;     // 0 control, 1 rising, 2 falling, 3 rising and start > 0
  vector[N] x;                             // the dose or its logarithm
  vector<lower=0>[N] relative_dose;        // read under hormesis
  int<lower=0, upper=1> timed, overdispersed;
  real<lower=0, upper=overdispersed> dose_error_probability;  // a priori, for each curve
  vector<lower=0>[N * timed] start, time;  // each cell's interval
  array[N] int<lower=1> batch_count;       // consecutive batches in each cell
  vector<lower=0>[M] responses, trials, weight;  // by batch; weight is its number of occurrences
  int<lower=0, upper=3> slopes;            // 0 no dose, 1 separate, 2 common, 3 pooled
  int<lower=0> B;                          // background rates; with times, by the last time
  array[G] int<lower=0, upper=B> background_of;  // rate of each curve; 0 for none
  int<lower=1> L, V;                       // links, equally probable; variants
  array[L] int<lower=1> links;             // coded as in functions/links.stan
  vector[L] link_origin, link_scale;
  array[V] int<lower=0, upper=1> has_plateau, has_hormesis;
  int<lower=1> R;                          // regimes; see functions/dose_mixture.stan
  simplex[R] regime_probability;
  row_stochastic_matrix[R, V] variant_probability;
  int<lower=0> C;                          // cluster terms
  array[C] int<lower=1> level_count;       // levels of each
  array[C, U] int<lower=1> level;          // of each unit, numbered through all the terms
  array[U] int<lower=1, upper=G> unit_curve;
  vector[G] centre;                        // prior_intercept applies at this x, and the last time
  vector[4] prior_intercept, prior_slope, prior_slope_sd, prior_time_slope, prior_correlation,
            prior_cluster_sd, prior_plateau, prior_hormesis;  // prior_plateau must be a beta
  array[B] vector[4] prior_background;
  // These affect efficiency, not the posterior. docs/dose.md gives neutral values.
  matrix[G, 2] pivot;                      // the x and ln(time) of pivot_intercept
  array[L, V] matrix[G, 3] alignment;      // offset of intercept; factors of slope and time_slope
  matrix<lower=0>[G, 2] plateau_pseudoprior;  // beta shapes of free_plateau where it is unused
  matrix[slopes == 3 ? G + 1 : 0, 2] slope_approximation;  // as in logistic.stan
  vector[G] intercept_location;
  matrix<lower=0>[G, 1 + C] intercept_variance;  // coefficients of 1 and of each cluster_sd^2
  vector[U] working_response, working_weight;    // with the next two: functions/group_effects.stan
  matrix[sum(level_count), C] overlap;
  matrix[C, C] crossing;
}
transformed data {
  int S = slopes == 0 ? 0 : slopes == 2 ? 1 : G;  // distinct slopes
  int E = dose_error_probability > 0 ? 2 : 1;     // groupings; see functions/quantal_cells.stan
  matrix[M, 2] outcomes = append_col(responses, trials - responses);
  matrix[M, 1] sizes = to_matrix(trials);
  int J = size(list_terms(curve, kind, batch_count, sizes, weight, overdispersed, E).1);
  int K = size(list_terms(curve, kind, batch_count, outcomes, weight, overdispersed, E).1);
  tuple(array[J] int, vector[J], vector[J], array[E * G + 1] int) size_terms
      = list_terms(curve, kind, batch_count, sizes, weight, overdispersed, E);
  tuple(array[K] int, vector[K], vector[K], array[E * G + 1] int) terms
      = list_terms(curve, kind, batch_count, outcomes, weight, overdispersed, E);
  vector[N] centered_x = x - pivot[curve, 1];
  vector[N * timed] log_ratio = log(time ./ fmax(start, 1e-9 * time));
  matrix[G, 2] prior_centre = append_col(centre, rep_vector(timed ? log(max(time)) : 0, G)) - pivot;
  array[N] int background_index;           // into append_row(background, 0)
  for (i in 1:N) background_index[i] = background_of[curve[i]] ? background_of[curve[i]] : B + 1;
  matrix[G, 2] plateau_shapes = rep_matrix(prior_plateau[2:3]', G);
  real slope_scale = norm2(centered_x) > 0 ? sqrt(N) / norm2(centered_x) : 1;
}
parameters {
  vector<lower=0>[C] cluster_sd;           // in units of x; with no dose, of ln(time)
  vector<offset=intercept_location,
         multiplier=sqrt(intercept_variance * append_row(1, square(cluster_sd)))
        >[G] pivot_intercept;
  vector<lower=0>[slopes == 3] pooled_sd;
  vector<offset=whiten_mean(pooled_sd, slope_approximation)[1],
         multiplier=whiten_mean(pooled_sd, slope_approximation)[2]>[slopes == 3] pooled_mean;
  vector<offset=whiten_slopes(pooled_mean, pooled_sd, slope_approximation, S, slope_scale)[1],
         multiplier=whiten_slopes(pooled_mean, pooled_sd, slope_approximation, S, slope_scale)[2]
        >[S] distinct_slope;
  vector<lower=0>[G * timed] free_time_slope;
  vector<lower=0, upper=1>[G * max(has_plateau)] free_plateau;
  vector<lower=0>[G * max(has_hormesis)] free_hormesis;
  vector<lower=0, upper=1>[B] background;
  vector<lower=0, upper=1>[overdispersed] correlation;
  vector[sum(level_count)] standardised_shift;
}
transformed parameters {
  vector[C ? U : 0] shift;
  array[L] matrix[G, V] log_joint;
  {
    vector[N] shifted_x = centered_x;
    vector[N * timed] shifted_time = log(time) - pivot[curve[:N * timed], 2];
    if (C) {
      vector[G] gradient = S == 1 ? rep_vector(distinct_slope[1], G)
                           : S ? distinct_slope : free_time_slope;
      shift = sum_effects_jacobian(
          standardised_shift, cluster_sd, -gradient[unit_curve],
          working_response - pivot_intercept[unit_curve], working_weight, level_count, level,
          overlap, crossing);
      if (S) shifted_x -= shift[unit]; else shifted_time -= shift[unit];
    }
    vector[E * G] log_denominator = sum_terms(ones_vector(N), correlation, size_terms);
    vector[N] cell_background = append_row(background, 0)[background_index];
    if (timed) cell_background = -expm1(log1m(cell_background) .* (time - start) / max(time));
    for (v in 1:V) {
      vector[G * has_plateau[v]] plateau = free_plateau[:G * has_plateau[v]];
      vector[G] variant_prior = compute_plateau_priors(
          free_plateau, has_plateau[v] ? plateau_shapes : plateau_pseudoprior);
      vector[N] rate = has_hormesis[v]
          ? cell_background .* exp(-free_hormesis[curve] .* relative_dose) : cell_background;
      for (l in 1:L) {
        matrix[G, 3] theta = align_coefficients(pivot_intercept, distinct_slope, free_time_slope,
                                                plateau, alignment[l, v]);
        matrix[G, 3] b = link_scale[l] * theta;
        vector[N] eta = fma(b[curve, 2], shifted_x, (link_origin[l] + b[:, 1])[curve]);
        if (timed) eta += b[curve, 3] .* shifted_time;
        vector[2 * N] probability = compute_cell_probabilities(
            eta, b[curve[:N * timed], 3] .* log_ratio, links[l], plateau, rate, curve, kind);
        vector[G] log_lik = mix_groupings(
            sum_terms(probability, correlation, terms) - log_denominator, dose_error_probability);
        log_joint[l, :, v] = log_lik + variant_prior + compute_coefficient_priors(
            theta, pooled_mean, pooled_sd, alignment[l, v], prior_centre, slopes, timed,
            {prior_intercept, prior_slope, prior_slope_sd, prior_time_slope});
      }
    }
  }
}
model {
  if (slopes == 3) distinct_slope ~ normal(pooled_mean[1], pooled_sd[1]);
  for (k in 1:B) background[k] ~ prior(prior_background[k]);
  if (C) cluster_sd ~ prior(prior_cluster_sd);
  if (max(has_hormesis)) free_hormesis ~ prior(prior_hormesis);
  if (overdispersed) correlation ~ prior(prior_correlation);
  target += log_sum_exp(sum_variants(log_joint, regime_probability, variant_probability));
}
generated quantities {
  int link;                                // index into `links`
  array[G] int variant;
  (link, variant) = component_rng(log_joint, regime_probability, variant_probability);
  vector[G] intercept, slope, plateau;
  vector[G * timed] time_slope;
  vector[G * max(has_hormesis)] hormesis;
  vector[slopes == 3] slope_mean = pooled_mean * alignment[link, 1, 1, 2];
  vector[slopes == 3] slope_sd = pooled_sd * alignment[link, 1, 1, 2];
  for (g in 1:G) {
    plateau[g] = has_plateau[variant[g]] ? free_plateau[g] : 1;
    row_vector[3] theta = align_coefficients(
        pivot_intercept[g:g], distinct_slope[max(1, min(g, S)):min(g, S)],
        free_time_slope[g:g * timed], plateau[g:g], alignment[link, variant[g], g:g])[1];
    (intercept[g], slope[g]) = (theta[1] - dot_product(theta[2:3], pivot[g]), theta[2]);
    if (timed) time_slope[g] = theta[3];
    if (rows(hormesis)) hormesis[g] = has_hormesis[variant[g]] * free_hormesis[g];
  }
}
