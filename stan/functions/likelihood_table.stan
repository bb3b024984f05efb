// A log likelihood of (coefficients, tau), interpolated from a table of Chebyshev coefficients.
// pywrap/analyses/rates/tuning computes the table. Nothing here depends on the family.

/**
 * The first term_count Chebyshev polynomials at tau, for a term_count of 2 or more.
 *
 * They are polynomials in asinh(tau / scale), in which the likelihood is smooth for all tau.
 *
 * @param tau_domain The minimum of tau, its maximum, and that scale
 */
vector compute_tau_basis(real tau, data vector tau_domain, int term_count) {
  real low = asinh(tau_domain[1] / tau_domain[3]);
  real high = asinh(tau_domain[2] / tau_domain[3]);
  real x = (asinh(tau / tau_domain[3]) - low) * (2 / (high - low)) - 1;
  real twice_x = 2 * x;
  vector[term_count] basis;
  basis[1] = 1;
  basis[2] = x;
  for (k in 3 : term_count) {
    basis[k] = twice_x * basis[k - 1] - basis[k - 2];
  }
  return basis;
}

/**
 * Smooth functions of tau, or zeros if `series` has no columns.
 *
 * @param series A row of Chebyshev coefficients for each function
 */
vector evaluate_series(data matrix series, real tau, data vector tau_domain) {
  if (size(series) == 0) {
    return zeros_vector(rows(series));
  }
  return series * compute_tau_basis(tau, tau_domain, cols(series));
}

/**
 * The sum of the G tabulated log likelihoods.
 *
 * @param shift Each one's linear predictor, less its value at the conditional mode
 * @param limits The table covers shifts from -limits[1] to limits[2]
 * @param basis From compute_tau_basis
 * @param table A row for each term in tau, and a block of G columns for each term in the shift
 */
real interpolate_log_likelihood(vector shift, vector limits, vector basis, data matrix table) {
  int G = size(shift);
  vector[G] x = (2 * shift + (limits[1] - limits[2])) / sum(limits);
  vector[G] twice_x = 2 * x;
  vector[cols(table)] shift_basis;
  shift_basis[1 : G] = ones_vector(G);
  shift_basis[G + 1 : 2 * G] = x;
  for (k in 2 : cols(table) %/% G - 1) {
    if (G == 1) {  // scalar arithmetic is several times faster
      shift_basis[k + 1] = twice_x[1] * shift_basis[k] - shift_basis[k - 1];
    } else {
      shift_basis[k * G + 1 : (k + 1) * G] = twice_x .* segment(shift_basis, (k - 1) * G + 1, G)
                                             - segment(shift_basis, (k - 2) * G + 1, G);
    }
  }
  return dot_product(basis, table * shift_basis);
}

/**
 * The tabulated log likelihood, or NaN at a point that the table does not cover.
 *
 * The log likelihood is concave in the coefficients. So where it has already fallen by
 * 14 + size(deviation) at the table's boundary, under 1e-6 of the posterior lies beyond. Only
 * warm-up's trial steps go there, and a quadratic extrapolation is enough to reject them.
 *
 * @param deviation The coefficients less their conditional mode
 * @param limit_series The series of the logs of interpolate_log_likelihood's limits
 * @param directions The matrix from the deviation to the shifts
 */
real look_up_log_likelihood(vector deviation, real tau, data vector tau_domain,
                            data matrix limit_series, data matrix directions, data matrix table) {
  vector[rows(table)] basis = compute_tau_basis(tau, tau_domain, rows(table));
  vector[2] limits = exp(limit_series * basis[ : cols(limit_series)]);
  vector[rows(directions)] shift = directions * deviation;
  real distance = fmax(-min(shift) / limits[1], max(shift) / limits[2]);  // 1 at the boundary
  if (distance <= 1) {
    return interpolate_log_likelihood(shift, limits, basis, table);
  }
  real at_mode = interpolate_log_likelihood(0 * shift, limits, basis, table);
  real decrease = at_mode - interpolate_log_likelihood(shift / distance, limits, basis, table);
  return decrease > 14 + size(deviation) ? at_mode - decrease * square(distance) : not_a_number();
}
