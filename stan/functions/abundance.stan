// The sum over a site's abundance N, with no upper bound.
//
// Let N have mean lambda and variance lambda + dispersion * lambda^2 (Poisson at dispersion = 0,
// otherwise negative binomial), and let q be the probability that an animal is never detected. Then
//
//   P(y) = P(no detection) * prod_j odds_j^y_j * E[prod_j choose(M, y_j)],
//
// where M has the same dispersion and mean z = lambda * q / (1 + dispersion * lambda * (1 - q)).
// The expectation is called the moment below. A site's counts y are sorted in descending order.

/**
 * Split abundance into detected and undetected animals.
 *
 * @param log_lambda Each site's log expected abundance
 * @param log_q Each site's log probability that an animal is never detected
 * @return Each site's log probability of no detection, and its log z
 */
tuple(vector, vector) thin_abundance(vector log_lambda, vector log_q, real dispersion) {
  vector[rows(log_q)] minus_detected = exp(log_lambda) .* expm1(log_q);
  if (dispersion == 0) {
    return (minus_detected, log_lambda + log_q);
  }
  vector[rows(log_q)] log_denominator = log1m(dispersion * minus_detected);
  return (-log_denominator / dispersion, log_lambda + log_q - log_denominator);
}

/**
 * Logs of the c_k in prod_j choose(M, y_j) = sum_k c_k * M! / (M - k)!, where k is the number of
 * distinct animals detected. The moment is then the finite sum of
 * c_k * z^k * prod_{i < k} (1 + i * dispersion) (Dennis, Morgan and Ridout 2015).
 *
 * @param y One site's counts
 * @return log(c_k) for k from max(y) to sum(y)
 */
vector compute_log_coefficients(array[] int y) {
  vector[sum(y) - y[1] + 1] log_c = rep_vector(negative_infinity(), sum(y) - y[1] + 1);
  int n = 1;
  log_c[1] = -sum(lgamma(to_vector(y) + 1));
  for (count in y[2 : ]) {
    for (r in 0 : count - 1) {
      // Multiply by M - r, which is (M - k) + (k - r).
      vector[n] previous = log_c[1 : n];
      log_c[1 : n] = previous + log(linspaced_vector(n, y[1] - r, y[1] - r + n - 1));
      log_c[2 : n + 1] = log_sum_exp(log_c[2 : n + 1], previous);
      n += 1;
    }
  }
  return log_c;
}

/**
 * log(prod_{i < k} (1 + i * dispersion)) for k from 0 to max_degree, which must be positive.
 */
vector compute_log_rising_factors(real dispersion, int max_degree) {
  return append_row(0, cumulative_sum(log1p(dispersion
                                            * linspaced_vector(max_degree, 0, max_degree - 1))));
}

/**
 * The sum over z of log(sum_k c_k * z^k). The polynomial is the denominator of a softmax, so the
 * categorical GLM evaluates it with an analytic gradient and no autodiff node for each term.
 *
 * @param log_c log(c_k), from k = min_degree upwards
 */
real sum_log_polynomials(vector log_z, vector log_c, int min_degree) {
  int n = rows(log_c);
  real first_terms = rows(log_z) * log_c[1] + min_degree * sum(log_z);
  if (n == 1) {
    return first_terms;
  }
  return first_terms - categorical_logit_glm_lpmf(1 | to_matrix(log_z), log_c,
                                                  to_matrix(linspaced_row_vector(n, 0, n - 1)));
}

/**
 * log(prod_j choose(m, y_j) / m!^factorial_power) at each m. It takes no parameter, so that its
 * gamma functions need no autodiff.
 */
vector sum_log_choose(vector m, array[] int y, int factorial_power) {
  vector[rows(m)] log_factorial = lgamma(m + 1);
  vector[rows(m)] total = -factorial_power * log_factorial - sum(lgamma(to_vector(y) + 1));
  for (count in y) {
    total += log_factorial - lgamma(m + 1 - count);
  }
  return total;
}

/**
 * The moment's terms, log(P(M = m) * prod_j choose(m, y_j)), at each m.
 */
vector compute_log_terms(vector m, array[] int y, real log_z, real dispersion) {
  if (dispersion == 0) {
    return sum_log_choose(m, y, 1) + m * log_z - exp(log_z);
  }
  real log_odds = log(dispersion) + log_z;
  // lbeta, unlike a difference of lgamma, stays accurate as dispersion tends to 0.
  return sum_log_choose(m, y, 0) - lbeta(m + 1, 1 / dispersion) - log(m + 1 / dispersion)
         + m * log_inv_logit(log_odds) + log1m_inv_logit(log_odds) / dispersion;
}

/**
 * A point of a fine geometric grid, from origin at index 0 to origin + 8e13 at index 2^30.
 * An integer is data even when comparisons of parameters chose it, so these points are data too.
 */
real get_grid_point(int origin, int index) {
  return origin + expm1(index / 2.0 ^ 25);
}

/**
 * The factor of term(m + 1) / term(m) that depends on no parameter.
 */
real compute_count_ratio(real m, array[] int y) {
  return prod((m + 1) ./ (m + 1 - to_vector(y))) / (m + 1);
}

/**
 * The grid index of the largest term, by bisection on the ratio of consecutive terms.
 */
int find_mode_index(array[] int y, real log_z, real dispersion) {
  real rate = inv(dispersion + exp(-log_z));
  int index = 0;
  int step = 536870912;  // 2^29
  // Stop when the bracket is a tenth of the smallest possible standard deviation.
  while (step / 2.0 ^ 25 > 0.1 / sqrt(size(y) * get_grid_point(1, index))) {
    if (rate * (1 + dispersion * get_grid_point(y[1], index + step))
        * compute_count_ratio(get_grid_point(y[1], index + step), y) > 1) {
      index += step;
    }
    step = step %/% 2;
  }
  return index;
}

/**
 * Integers, stride apart and at least minimum, that span 7 standard deviations each side of mode.
 */
vector build_window(int minimum, data real mode, data real stride) {
  return linspaced_vector(to_int(28 + 32 / stride), 0, to_int(27 + 32 / stride)) * stride
         + fmax(minimum, round(mode) - to_int(12 + 12 / stride) * stride);
}

/**
 * The log moment for large counts, at a cost independent of their size. The terms are smooth and
 * unimodal, so every stride-th term, times stride, gives their sum to a relative error under 1e-8,
 * apart from rounding, provided that stride < 0.85 sd - 1.
 */
real compute_window_log_moment(array[] int y, real log_z, real dispersion) {
  int index = find_mode_index(y, log_z, dispersion);
  real sd = inv_sqrt(sum(inv(get_grid_point(y[1], index) + 1 - to_vector(y)))
                     - (size(y) - 1) / (get_grid_point(y[1], index) + 1)
                     - dispersion / (1 + dispersion * get_grid_point(y[1], index)));
  real max_stride = 0.85 * sd - 1;
  int power = 0;  // stride = round(1.25^power), which is data because power is an integer
  while (round(1.25 ^ (power + 1)) < max_stride && power < 200) {
    power += 1;
  }
  return log(round(1.25 ^ power))
         + log_sum_exp(compute_log_terms(build_window(y[1], get_grid_point(y[1], index),
                                                      round(1.25 ^ power)),
                                         y, log_z, dispersion));
}

/**
 * The sum of the log moments of sites that all have the counts y.
 *
 * @param log_z One element for each site
 * @param log_c Element k + 1 is log(c_k). If it ends before k = sum(y), the window is used
 * @param log_rising From compute_log_rising_factors, as long as log_c; unused at dispersion = 0
 */
real sum_log_moments(array[] int y, vector log_z, real dispersion, data vector log_c,
                     vector log_rising) {
  if (y[1] >= rows(log_c) || sum(y) >= rows(log_c)) {
    real total = 0;
    for (site_log_z in log_z) {
      total += compute_window_log_moment(y, site_log_z, dispersion);
    }
    return total;
  }
  int first = y[1] + 1;
  int last = sum(y) + 1;
  if (dispersion == 0) {
    return sum_log_polynomials(log_z, log_c[first : last], y[1]);
  }
  return sum_log_polynomials(log_z, log_c[first : last] + log_rising[first : last], y[1]);
}

/**
 * Draw a Poisson or negative binomial variate, as a real. Beyond the range of poisson_rng, the
 * normal approximation is accurate to five significant figures.
 */
real abundance_rng(real log_mean, real dispersion) {
  real rate = exp(log_mean) * (dispersion > 0 ? dispersion * gamma_rng(1 / dispersion, 1) : 1);
  if (rate > 1e9) {
    return round(normal_rng(rate, sqrt(rate)));
  }
  return rate > 0 ? poisson_rng(rate) : 0;
}

/**
 * Draw N given the counts y, by inverse transform sampling over the terms, outwards from the mode.
 *
 * @param log_moment The log of the terms' sum
 */
real conditional_abundance_rng(array[] int y, real log_z, real dispersion, real log_moment) {
  if (y[1] == 0) {
    return abundance_rng(log_z, dispersion);
  }
  real mode = round(get_grid_point(y[1], find_mode_index(y, log_z, dispersion)));
  real remaining = uniform_rng(0, 1);
  real distance = 0;
  while (1) {
    vector[2] m = [mode + distance, fmax(y[1], mode - distance - 1)]';
    vector[2] mass = exp(compute_log_terms(m, y, log_z, dispersion) - log_moment);
    // The second condition ends the loop if rounding leaves the total mass below 1.
    if (remaining <= mass[1] || !(mass[1] > 1e-18)) {
      return m[1];
    }
    remaining -= mass[1] + (mode - distance > y[1]) * mass[2];
    if (remaining <= 0) {
      return m[2];
    }
    distance += 1;
  }
  return mode;
}
