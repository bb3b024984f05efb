// The sum over an unbounded integer M >= 0, through an auxiliary x ~ normal(M, 1).
// In raftery.stan, M is the excess N - max(y). Needs floor_to_int() from binomial_n.stan.
//
// The log weight of M is interpolated, so that a gradient's cost depends on neither M nor the data.
// The interpolant is 16 by 22. Columns 1 and 2 hold the values at M = 0 to 31. Each other column
// holds a Chebyshev series over a panel of width 3 in log M; the last panel ends at M = 4e27.

/** The number of interpolation nodes. */
int get_node_count() {
  return 16 * 22;
}

/** The angles whose cosines are a panel's Chebyshev nodes. */
vector get_chebyshev_angles() {
  return pi() * linspaced_vector(16, 0.5, 15.5) / 16;
}

/** The values of M at which build_interpolant() needs the log weight. */
vector get_excess_nodes() {
  matrix[16, 20] position = rep_matrix(cos(get_chebyshev_angles()) / 2, 20)
                            + rep_matrix(linspaced_row_vector(20, 0.5, 19.5), 16);
  return append_row(linspaced_vector(32, 0, 31), 32 * exp(3 * to_vector(position)));
}

/**
 * The interpolant of the log weight, shifted so that its largest value at a node is 0.
 *
 * @param log_weight log p(M) up to a constant, at get_excess_nodes()
 */
matrix build_interpolant(vector log_weight) {
  matrix[16, 22] values = to_matrix(log_weight - max(log_weight), 16, 22);
  matrix[16, 16] cosine_transform = cos(linspaced_vector(16, 0, 15) * get_chebyshev_angles()') / 8;
  return append_col(values[:, :2], cosine_transform * values[:, 3:]);
}

/**
 * The log weight of M.
 *
 * @param M Must be an integer if under 32
 * @param interpolant From build_interpolant()
 * @param tail_index Beyond the last panel, the weight decays as M^-(tail_index + 1)
 */
real interpolate_log_weight(real M, data matrix interpolant, data real tail_index) {
  if (M < 32) {
    int index = floor_to_int(M, 31);
    return interpolant[index % 16 + 1, index %/% 16 + 1];
  }
  real position = log(M / 32) / 3;
  int panel = floor_to_int(position, 19);
  real s = 2 * (fmin(position, 20) - panel) - 1;
  real current = 0;
  real previous = 0;
  for (i in 1:15) {  // Clenshaw's recurrence
    real next = interpolant[17 - i, panel + 3] + 2 * s * current - previous;
    previous = current;
    current = next;
  }
  return interpolant[1, panel + 3] / 2 + s * current - previous
         - 3 * (tail_index + 1) * fdim(position, 20);
}

/**
 * The log weights of 13 consecutive values of M.
 *
 * @param first The smallest of them
 * @param interpolant, tail_index As in interpolate_log_weight()
 */
vector compute_window_weights(real first, data matrix interpolant, data real tail_index) {
  vector[13] log_weight;
  for (k in 1:13) {
    log_weight[k] = interpolate_log_weight(first + k - 1, interpolant, tail_index);
  }
  return log_weight;
}

/**
 * log p(x) up to a constant: the sum over M of p(M) normal(x | M, 1).
 *
 * The normal is truncated at 6.5 sd, which leaves 13 terms. Above x = 100,000, p(M) is nearly
 * linear over those terms, and the sum is its value at x.
 *
 * @param x The auxiliary variable
 * @param interpolant, tail_index As in interpolate_log_weight()
 */
real compute_auxiliary_log_density(real x, data matrix interpolant, data real tail_index) {
  if (x > 1e5) {
    return interpolate_log_weight(x, interpolant, tail_index) + 0.5 * log(2 * pi());
  }
  int first = floor_to_int(x - 5.5, 100000);  // an int, so that the weights need no autodiff
  return log_sum_exp(compute_window_weights(first, interpolant, tail_index)
                     - 0.5 * square(x - first - linspaced_vector(13, 0, 12)));
}

/**
 * A draw of M given x, from the terms of that sum.
 *
 * @param x The auxiliary variable
 * @param interpolant, tail_index As in interpolate_log_weight()
 */
real excess_rng(real x, data matrix interpolant, data real tail_index) {
  real first = fmax(0, floor(x - 5.5));
  return first - 1 + categorical_logit_rng(compute_window_weights(first, interpolant, tail_index)
                                           - 0.5 * square(x - first - linspaced_vector(13, 0, 12)));
}
