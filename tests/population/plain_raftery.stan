// The model of raftery.stan written plainly, with N summed up to a bound.
// Its generated quantities also evaluate raftery.stan's functions at given points.
functions {
  #include functions/binomial_n.stan
  #include functions/auxiliary_sum.stan
  #include functions/quantile_spline.stan
}
data {
  int n;
  array[n] int y;
  vector[2] prior_detection;
  vector[2] prior_expected_count;
  int max_size;
  // The arguments of the functions.
  vector[352] log_weight;
  int point_count;
  vector[point_count] points;
}
transformed data {
  real a = prior_detection[1];
  real b = prior_detection[2];
  real shape = prior_expected_count[1];
  real rate = prior_expected_count[2];
  int size_count = max_size - max(y) + 1;
  vector[size_count] sizes = linspaced_vector(size_count, max(y), max_size);
  vector[size_count] log_constant = -lgamma(sizes + 1);
  for (count in y) {
    log_constant += lchoose(sizes, count);
  }
  matrix[16, 22] interpolant = build_interpolant(log_weight);
  vector[41] control_points = compute_control_points(interpolant, a);
}
parameters {
  real<lower=0, upper=1> theta;
  real<lower=0> lambda;
}
model {
  theta ~ beta(a, b);
  target += (shape - 1) * log(lambda) - rate * lambda;
  target += sum(y) * logit(theta) - lambda / theta
            + log_sum_exp(log_constant + sizes * (log(lambda / theta) + n * log1m(theta)));
}
generated quantities {
  real N = sizes[categorical_logit_rng(
    log_constant + sizes * (log(lambda / theta) + n * log1m(theta)))];
  vector[point_count > 0 ? get_node_count() : 0] nodes;
  matrix[count_distinct(y), 2] histogram = build_histogram(y);
  vector[point_count] clipped_floor, log_integral, interpolated, auxiliary_log_density, x, slope;
  if (point_count > 0) {
    nodes = get_excess_nodes();
  }
  for (i in 1:point_count) {
    clipped_floor[i] = floor_to_int(points[i], 10);
    log_integral[i] = integrate_detection(
      condition_detection(max(y) + abs(points[i]), n * (max(y) + abs(points[i])), sum(to_vector(y)),
                          a, b, shape, rate));
    interpolated[i] = interpolate_log_weight(points[i], interpolant, a);
    auxiliary_log_density[i] = compute_auxiliary_log_density(points[i], interpolant, a);
    (x[i], slope[i]) = transform_score(points[i], control_points);
  }
}
