// The N-mixture model with the sum over N truncated at max_N, as a reference for n_mixture.stan.
// Its generated quantities are the values of the functions that n_mixture.stan uses in place of it.
functions {
  #include functions/abundance.stan
  #include functions/repeated_counts.stan
}
data {
  int n_sites;
  int n_counts;
  array[n_counts] int site;
  array[n_counts] int count;
  int K;
  matrix[n_sites, K] X;
  int L;
  matrix[n_counts, L] W;
  vector[n_sites] area;
  vector[n_sites] weight;
  int family;
  int max_N;
}
transformed data {
  array[n_sites, max(count_visits(site, n_sites))] int histories
    = tabulate_histories(count, site, n_sites);
}
parameters {
  real<lower=0> abundance;
  real<lower=0, upper=1> detection;
  vector[K] abundance_slope;
  vector[L] detection_slope;
  vector<lower=0>[family == 2] dispersion;
  vector<lower=0, upper=1>[family == 3] zero_inflation;
}
model {
  vector[n_sites] lambda = abundance * area .* exp(X * abundance_slope);
  vector[n_counts] logit_p = logit(detection) + W * detection_slope;
  for (i in 1 : n_sites) {
    vector[max_N + 1] log_joint;
    for (N in 0 : max_N) {
      log_joint[N + 1] = family == 2 ? neg_binomial_2_lpmf(N | lambda[i], inv(dispersion[1]))
                                     : poisson_lpmf(N | lambda[i]);
      if (family == 3) {
        log_joint[N + 1] = log_mix(zero_inflation[1], N == 0 ? 0 : -1e300, log_joint[N + 1]);
      }
      for (j in 1 : n_counts) {
        if (site[j] == i) {
          log_joint[N + 1] += count[j] > N ? -1e300 : binomial_logit_lpmf(count[j] | N, logit_p[j]);
        }
      }
    }
    target += weight[i] * log_sum_exp(log_joint);
  }
}
generated quantities {
  array[n_sites] int visit_count = count_visits(site, n_sites);
  array[n_sites, max(count_visits(site, n_sites))] int history = histories;
  array[size(find_batch_starts(histories, weight))] int batch_start
    = find_batch_starts(histories, weight);
  array[n_sites] vector[find_max_degree(histories) + 1] log_c = tabulate_log_coefficients(histories);
  vector[n_sites] log_q = compute_log_miss_probabilities(logit(detection) + W * detection_slope,
                                                         site, n_sites);
  vector[4] log_rising = compute_log_rising_factors(0.5, 3);
  real log_polynomials = sum_log_polynomials(log([2, 3]'), log([5, 7]'), 1);
  vector[2] log_choose = sum_log_choose([4, 5]', {2, 1}, 0);
  real window_mode = get_grid_point(600, find_mode_index({600, 550}, log(300), 0));
  real window_log_moment = compute_window_log_moment({600, 550}, log(300), 0);
  vector[1] log_no_detection;
  vector[1] log_z;
  (log_no_detection, log_z) = thin_abundance(log([8]'), log([0.25]'), 0.5);
}
