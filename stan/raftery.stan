// The size of one population from repeated counts (Raftery 1988, Biometrika 75, 223-228).
//
//   y[i]   ~ binomial(N, theta)            under removal, N less the earlier counts
//   N      ~ poisson(lambda / theta)       so that lambda is the expected count
//   theta  ~ beta(a, b)
//   lambda ~ gamma(shape, rate)            shape = rate = 0: Raftery's 1 / lambda, giving 1 / N
//
// With N summed out, the density of theta has a separate mode at mean(y) / N for each plausible
// N when there are many counts. So theta and lambda are integrated out instead, and the sampler
// moves in an auxiliary x ~ normal(N - min(N), 1), whose density is smooth. N has no upper bound.
//
// The model is the loop that fills log_weight. To change it, edit that loop, tail_index, and the
// conditional draws of theta and lambda. The rest works for any posterior of N.
functions {
  #include functions/binomial_n.stan
  #include functions/auxiliary_sum.stan
  #include functions/quantile_spline.stan
}
data {
  int<lower=1> n;                           // number of counts
  array[n] int<lower=0> y;                  // animals detected in each count
  int<lower=0, upper=1> removal;            // 1: each count removes its animals
  vector<lower=0.1>[2] prior_detection;     // a and b; under 0.1, draws of N would overflow
  vector<lower=0>[2] prior_expected_count;  // shape and rate: both positive, or both 0
  int<lower=0, upper=1> prior_only;         // 1: draw from the prior, which must be proper
  int<lower=0, upper=1> pointwise;          // 1: write log_lik and y_rep
}
transformed data {
  real a = prior_detection[1];
  real b = prior_detection[2];
  real shape = prior_expected_count[1];
  real rate = prior_expected_count[2];
  if ((shape > 0) != (rate > 0)) {
    reject("prior_expected_count must be two positive numbers or two zeros, got ",
           prior_expected_count);
  }
  if (shape == 0 && (prior_only || max(y) == 0)) {
    reject("prior_expected_count must be proper if every y is 0 or prior_only is 1");
  }
  real total_count = sum(to_vector(y));
  vector[n] removed = removal * (cumulative_sum(to_vector(y)) - to_vector(y));  // before each count
  real min_size = max(removed + to_vector(y));
  matrix[count_distinct(y), 2] histogram = build_histogram(y);  // each value and its frequency

  // log p(N | y) up to a constant, at the interpolation nodes, which need not be integers.
  vector[get_node_count()] sizes = min_size + get_excess_nodes();
  vector[get_node_count()] log_weight;
  for (i in 1:get_node_count()) {
    real N = sizes[i];
    // Gamma(N + shape) / N!, from integrating out lambda; 1 / N under Raftery's prior.
    log_weight[i] = -log(N + shape) - (shape > 0 ? lbeta(N + 1, shape) : 0);
    // The likelihood's binomial coefficients.
    log_weight[i] += removal ? lchoose(N, total_count)
                     : dot_product(histogram[:, 2], lchoose(N, histogram[:, 1]));
    // Every factor that contains theta, integrated over theta.
    log_weight[i] += integrate_detection(
      condition_detection(N, n * N - sum(removed), total_count, a, b, shape, rate));
  }
  real tail_index = a;  // p(N | y) decays as N^-(tail_index + 1)

  matrix[16, 22] interpolant = build_interpolant(log_weight);
  vector[41] control_points = compute_control_points(interpolant, tail_index);
}
parameters {
  real z;  // x on a scale where its posterior is nearly standard normal
}
model {
  if (prior_only) {
    z ~ std_normal();
  } else {
    tuple(real, real) x_and_jacobian = transform_score(z, control_points);
    target += compute_auxiliary_log_density(x_and_jacobian.1, interpolant, tail_index);
    target += log(x_and_jacobian.2);
  }
}
generated quantities {
  real N;       // population size: an integer, typed real because its tail exceeds 2^31
  real theta;   // detection probability
  real lambda;  // expected count
  if (prior_only) {
    theta = beta_rng(a, b);
    lambda = gamma_rng(shape, rate);
    N = real_poisson_rng(lambda / theta);
  } else {
    N = min_size + excess_rng(transform_score(z, control_points).1, interpolant, tail_index);
    theta = detection_rng(
      condition_detection(N, n * N - sum(removed), total_count, a, b, shape, rate));
    // Above 1e14 the gamma's relative sd is negligible, and gamma_rng loses precision.
    lambda = (N < 1e14 ? gamma_rng(N + shape, 1) : N) / (rate + 1 / theta);
  }
  vector[pointwise * n] log_lik;
  vector[pointwise * n] y_rep;
  for (i in 1:pointwise * n) {
    real available = fdim(N, removed[i]);
    log_lik[i] = y[i] > available ? negative_infinity()
                 : lchoose(available, y[i]) + lmultiply(y[i], theta)
                   + (y[i] < available ? (available - y[i]) * log1m(theta) : 0);
    y_rep[i] = real_binomial_rng(available, theta);
  }
}
