// The two likelihoods of a rate, as functions of theta. With is_poisson 0, y events in n trials
// are binomial and theta is the logit. With 1, y is Poisson, n is the exposure and theta the log.

/**
 * The log likelihood less its maximum, which keeps full precision for billions of trials.
 * The binomial requires y <= n / 2.
 */
real compute_log_kernel(data real y, data real n, real theta, int is_poisson) {
  if (y == 0) {
    return -n * (is_poisson ? exp(theta) : log1p_exp(theta));
  } else if (is_poisson) {
    real deviation = theta - log(y / n);
    return y * (deviation - expm1(deviation));
  }
  real deviation = theta - log(y / (n - y));
  return y * deviation - n * log1p(y / n * expm1(deviation));
}

/**
 * The maximum of the log likelihood over theta, for n > 0.
 */
real compute_max_log_likelihood(data real y, data real n, int is_poisson) {
  return is_poisson ? lmultiply(y, y) - y - lgamma(y + 1)
         : lchoose(n, y) + lmultiply(y, y / n) + (n - y) * log1m(y / n);
}

/**
 * The log probability of y events.
 */
real events_lpdf(data real y, data real n, real theta, int is_poisson) {
  if (n == 0) {
    return 0;
  } else if (!is_poisson && 2 * y > n) {
    return events_lpdf(n - y | n, -theta, 0);
  }
  return compute_max_log_likelihood(y, n, is_poisson) + compute_log_kernel(y, n, theta, is_poisson);
}

/**
 * The rate: the inverse of the link function.
 */
real compute_rate(real theta, int is_poisson) {
  return is_poisson ? exp(theta) : inv_logit(theta);
}

/**
 * The first derivative of the log likelihood in theta.
 */
real compute_score(data real y, data real n, real theta, int is_poisson) {
  return y - n * compute_rate(theta, is_poisson);
}

/**
 * Minus the second derivative of the log likelihood in theta.
 */
real compute_information(data real n, real theta, int is_poisson) {
  real rate = compute_rate(theta, is_poisson);
  return n * rate * (is_poisson ? 1 : 1 - rate);
}

/**
 * A draw of the events, which may exceed Stan's largest integer.
 */
real events_rng(data real n, real theta, int is_poisson) {
  if (!is_poisson) {
    return large_binomial_rng(n, inv_logit(theta));
  }
  real expected = n * exp(theta);
  if (expected > 1e9) {  // the skewness is under 4e-5
    return round(normal_rng(expected, sqrt(expected)));
  }
  return expected > 0 ? poisson_rng(expected) : 0;
}
