// Dose-response curves of a measurement or a count, averaged over links and over variants.
//   mean = asymptote + (control + control_shift - asymptote) (1 - F(link_origin + link_scale z))
//   z = intercept + slope (x - shift), with slope > 0
// F is an inverse link. `shift` and `control_shift` each sum normal cluster effects. Hormesis
// replaces 1 - F with the curve in functions/response_cells.stan. A variant may fix asymptote at 0.
// A measurement's squared scale is
//   sigma_floor^2 + sigma^2 (1 - proportional_share + proportional_share (mean / y_typical)^2).
functions {
  #include functions/priors.stan
  #include functions/links.stan
  #include functions/group_effects.stan
  #include functions/dose_mixture.stan
  #include functions/response_cells.stan
}
data {
  int<lower=1> N, G, U, B;                 // cells, curves, units (see `level`), control means
  array[N] int<lower=1, upper=G> curve;    // of each cell
  array[N] int<lower=1, upper=U> unit;     // of each cell
  vector[N] x;                             // the dose or its logarithm
  vector<lower=0, upper=1>[N] is_control;
  matrix[N, 3] cells;                      // see functions/response_cells.stan, as for `family`
  int<lower=1, upper=5> family;
  int<lower=0> M;                          // distinct counts; read by the negative binomial
  vector<lower=0>[M] count, count_weight;  // each one, and its number of occurrences
  int<lower=0, upper=1> proportional, is_nonnegative;  // the second, of the asymptote
  real<lower=0> sigma_floor, y_typical, log_base;  // log_base: ln(dose) per unit of x
  int<lower=1, upper=G> S;                 // distinct slopes: 1 or G
  array[G] int<lower=1, upper=B> control_of;
  int<lower=1> L;                          // links, equally probable
  array[L] int<lower=1> links;             // coded as in functions/links.stan
  vector[L] link_origin, link_scale;
  int<lower=1> V;                          // variants
  array[V] int<lower=0, upper=1> has_plateau, has_hormesis;  // hormesis needs the logit link
  int<lower=1> R;                          // regimes; see functions/dose_mixture.stan
  simplex[R] regime_probability;
  row_stochastic_matrix[R, V] variant_probability;
  int<lower=0> C;                          // cluster terms
  array[C] int<lower=1> level_count;       // levels of each
  array[C, U] int<lower=1> level;          // of each unit, numbered through all the terms
  array[U] int<lower=1, upper=G> unit_curve;
  vector[G] centre;                        // the x at which prior_intercept applies
  // Under hormesis slope exceeds log_base, and prior_slope applies to the excess.
  vector[4] prior_intercept, prior_slope, prior_control, prior_asymptote, prior_hormesis,
            prior_sigma, prior_proportional_share, prior_dispersion, prior_cluster_sd,
            prior_cluster_control_sd;
  // These affect efficiency, not the posterior. docs/dose.md gives neutral values.
  real<lower=0> y_scale;
  vector[G] pivot;                         // the x of pivot_intercept
  array[L, V] matrix[G, 3] alignment;      // offset of intercept, factor of slope, and for the
                                           // asymptote a factor if is_nonnegative, else an offset
  vector[G] intercept_location;
  matrix<lower=0>[G, 1 + C] intercept_variance;  // coefficients of 1 and of each cluster_sd^2
  matrix[U, 2] working_response, working_weight; // of z and of the control; with the next two,
  matrix[sum(level_count), C] overlap;           // see functions/group_effects.stan
  matrix[C, C] crossing;
}
transformed data {
  vector[N] centered_x = (x - pivot[curve]) .* (1 - is_control);
}
parameters {
  vector<lower=0>[C] cluster_sd, cluster_control_sd;
  vector<offset=intercept_location,
         multiplier=sqrt(intercept_variance * append_row(1, square(cluster_sd)))
        >[G] pivot_intercept;
  vector<lower=0>[S] distinct_slope;
  vector<lower=(family >= 3 ? 0 : negative_infinity())>[B] scaled_control;
  vector<lower=(is_nonnegative ? 0 : negative_infinity())>[G * max(has_plateau)] scaled_asymptote;
  vector<lower=0>[G * max(has_hormesis)] free_hormesis;
  vector<lower=0>[family <= 3] sigma;
  vector<lower=0, upper=1>[proportional] proportional_share;
  vector<lower=0>[family == 5] dispersion; // a count's variance is mean + dispersion mean^2
  vector[sum(level_count)] standardised_shift, standardised_control_shift;
}
transformed parameters {
  vector[B] control = y_scale * scaled_control;
  vector[G * max(has_plateau)] free_asymptote = y_scale * scaled_asymptote;
  vector[C ? U : 0] shift, control_shift;
  array[L] matrix[G, V] log_joint;
  {
    vector[G] base_slope = S == G ? distinct_slope : rep_vector(distinct_slope[1], G);
    vector[N] shifted_x = centered_x;
    vector[N] top = control[control_of[curve]];
    if (C) {
      shift = sum_effects_jacobian(
          standardised_shift, cluster_sd, -base_slope[unit_curve],
          working_response[:, 1] - pivot_intercept[unit_curve], working_weight[:, 1], level_count,
          level, overlap, crossing);
      control_shift = sum_effects_jacobian(
          standardised_control_shift, cluster_control_sd, ones_vector(U),
          working_response[:, 2] - control[control_of[unit_curve]], working_weight[:, 2],
          level_count, level, overlap, crossing);
      shifted_x -= shift[unit];
      top += control_shift[unit];
    }
    real share = sum(proportional_share);
    vector[2] variance = square(sum(sigma)) * [1 - share, share / square(y_typical)]';
    variance[1] += square(sigma_floor);
    for (l in 1:L) {
      for (v in 1:V) {
        real min_slope = has_hormesis[v] * log_base;
        matrix[G, 3] theta = align_parameters(pivot_intercept, base_slope, free_asymptote,
                                              alignment[l, v], is_nonnegative, min_slope);
        vector[N] z = theta[curve, 1] + theta[curve, 2] .* shifted_x;
        vector[N] remaining = has_hormesis[v]
            ? compute_hormetic_curve(z, log_base * z ./ theta[curve, 2], free_hormesis[curve])
            : apply_inverse_link(link_origin[l] + link_scale[l] * z, links[l])[2];
        remaining = fma(remaining, 1 - is_control, is_control);
        vector[N] mu = top .* remaining;
        if (has_plateau[v]) mu += theta[curve, 3] .* (1 - remaining);
        vector[N] log_lik = compute_cell_log_likelihoods(
            family, family >= 3 ? fmax(mu, 1e-100) : mu, variance, dispersion, cells);
        for (g in 1:G) {
          log_joint[l, g, v]
              = prior_lpdf(theta[g, 1] + theta[g, 2] * (centre[g] - pivot[g]) | prior_intercept)
                + (prior_lpdf(theta[g, 2] - min_slope | prior_slope)
                   + log(alignment[l, v, g, 2])) * S / G;
          if (max(has_plateau)) {
            log_joint[l, g, v] += prior_lpdf(theta[g, 3] | prior_asymptote)
                                  + (is_nonnegative ? log(alignment[l, v, g, 3]) : 0);
          }
        }
        for (i in 1:N) log_joint[l, curve[i], v] += log_lik[i];
      }
    }
  }
}
model {
  control ~ prior(prior_control);
  if (C) {
    cluster_sd ~ prior(prior_cluster_sd);
    cluster_control_sd ~ prior(prior_cluster_control_sd);
  }
  if (max(has_hormesis)) free_hormesis ~ prior(prior_hormesis);
  if (family <= 3) sigma[1] ~ prior(prior_sigma);
  if (proportional) proportional_share[1] ~ prior(prior_proportional_share);
  if (family == 5) {
    real shape = inv(dispersion[1]);
    dispersion[1] ~ prior(prior_dispersion);
    target += dot_product(count_weight, lgamma(count + shape) - lgamma(shape) - count * log(shape));
  }
  target += log_sum_exp(sum_variants(log_joint, regime_probability, variant_probability));
}
generated quantities {
  int link;                                // index into `links`
  array[G] int variant;
  (link, variant) = component_rng(log_joint, regime_probability, variant_probability);
  vector[G] intercept, slope, asymptote;
  vector[G * max(has_hormesis)] hormesis;
  for (g in 1:G) {
    int v = variant[g];
    row_vector[3] theta = align_parameters(
        pivot_intercept[g:g], [distinct_slope[min(g, S)]]', free_asymptote[g:g * has_plateau[v]],
        alignment[link, v, g:g], is_nonnegative, has_hormesis[v] * log_base)[1];
    (intercept[g], slope[g], asymptote[g]) = (theta[1] - theta[2] * pivot[g], theta[2], theta[3]);
    if (rows(hormesis)) hormesis[g] = has_hormesis[v] * free_hormesis[g];
  }
}
