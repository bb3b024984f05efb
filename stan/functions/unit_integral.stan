// One unit's likelihood, integrated over theta = eta + effect, effect ~ normal(0, tau). See
// rate_families.stan for y, n and is_poisson. Up to integrate_zero_kernel, the binomial requires
// y <= n / 2.

/**
 * The mode of a unit's effect, to a small fraction of its standard deviation.
 *
 * Newton's method cannot cycle or overflow where the score is concave and starts negative, or is
 * convex and starts positive. The Poisson's is concave, and the binomial's changes at theta = 0.
 */
real find_effect_mode(data real y, data real n, real eta, real tau, int is_poisson) {
  real precision = inv_square(tau);
  int is_concave = is_poisson || y - 0.5 * n + eta * precision < 0;
  real bound = is_poisson ? log((y + 1 + precision * fmax(eta + log(n), 0)) / n) - eta : -eta;
  real weight = is_poisson ? y : y * (n - y) / n;
  real effect = y == 0 ? 0
                : (log(y / (is_poisson ? n : n - y)) - eta) * weight / (weight + precision);
  for (iteration in 1 : 100) {
    effect = is_concave ? fmin(effect, bound) : fmax(effect, bound);
    real curvature = compute_information(n, eta + effect, is_poisson) + precision;
    real newton_step = (compute_score(y, n, eta + effect, is_poisson) - effect * precision)
                       / curvature;
    effect += newton_step;
    if (square(newton_step) * (curvature + 1) < 0.01) {
      break;
    }
  }
  return effect;
}

/**
 * The log of the integral of the kernel times normal(effect | 0, tau), to about 1e-8.
 *
 * The trapezoid rule converges geometrically on a smooth integrand that decays. The step is
 * under 0.9 standard deviations, and under 0.45 to resolve the sharp drop that y = 0 causes.
 * The sum runs outwards from the mode until the terms have fallen by exp(-21).
 */
real integrate_kernel(data real y, data real n, real eta, real tau, int is_poisson) {
  real mode = find_effect_mode(y, n, eta, tau, is_poisson);
  real half_precision = 0.5 * inv_square(tau);
  real step_size = inv_sqrt((compute_information(n, eta + mode, is_poisson) + 2 * half_precision)
                            / 0.81 + 5);
  real log_peak = compute_log_kernel(y, n, eta + mode, is_poisson) - half_precision * square(mode);
  real total = 1;
  for (direction in {-1, 1}) {
    for (k in 1 : 1000) {
      real effect = mode + direction * k * step_size;
      real log_term = compute_log_kernel(y, n, eta + effect, is_poisson)
                      - half_precision * square(effect) - log_peak;
      if (!(log_term > -21)) {
        break;
      }
      total += exp(log_term);
    }
  }
  return log_peak + log(total * step_size / (tau * sqrt(2 * pi())));
}

/**
 * integrate_kernel for y = 0 and a large tau, in a number of steps that does not grow with tau.
 *
 * Where under 1e-9 events are expected the kernel is 1, so that part is a normal probability.
 * The trapezoid rule covers the rest, with the Euler-Maclaurin end correction.
 */
real integrate_zero_kernel(data real n, real eta, real tau, int is_poisson) {
  real step_size = 0.4;
  real start = -log(n) - 21;
  real z = (start - eta) / tau;
  real log_first = -0.5 * square(z);  // all terms are relative to the first
  real total = 0.5 - step_size * z / (12 * tau);
  for (k in 1 : 1000) {
    real theta = start + k * step_size;
    real log_normal = -0.5 * square((theta - eta) / tau);
    real term = exp(compute_log_kernel(0, n, theta, is_poisson) + log_normal - log_first);
    total += term;
    if (term < 1e-11 * total) {
      break;
    }
  }
  return log_sum_exp(std_normal_lcdf(z),
                     log_first + log(total * step_size / (tau * sqrt(2 * pi()))));
}

/**
 * The log probability of y events, with theta ~ normal(eta, tau) integrated out.
 */
real unit_marginal_lpdf(data real y, data real n, real eta, real tau, int is_poisson) {
  if (n == 0) {
    return 0;
  } else if (!is_poisson && 2 * y > n) {
    return unit_marginal_lpdf(n - y | n, -eta, tau, 0);
  } else if (y == 0 && tau > 12 && eta < square(tau)) {
    return integrate_zero_kernel(n, eta, tau, is_poisson);
  }
  return compute_max_log_likelihood(y, n, is_poisson)
         + integrate_kernel(y, n, eta, tau, is_poisson);
}

/**
 * The log of the joint probability of y events and of each component of the population.
 *
 * @param sd, log_share Each component's standard deviation, and the log of its share
 */
vector integrate_components(data real y, data real n, real eta, vector sd, data vector log_share,
                            int is_poisson) {
  vector[size(sd)] log_joint = log_share;
  for (k in 1 : size(sd)) {
    log_joint[k] += unit_marginal_lpdf(y | n, eta, sd[k], is_poisson);
  }
  return log_joint;
}

/**
 * An exact draw of a unit's theta given y events, by rejection sampling.
 *
 * The density is log-concave, so its envelope is a tangent on each side of the mode and a
 * constant between them.
 */
real unit_theta_rng(data real y, data real n, real eta, real tau, int is_poisson) {
  if (n == 0) {
    return normal_rng(eta, tau);
  } else if (!is_poisson && 2 * y > n) {
    return -unit_theta_rng(n - y, n, -eta, tau, 0);
  }
  real mode = find_effect_mode(y, n, eta, tau, is_poisson);
  real width = inv_sqrt(compute_information(n, eta + mode, is_poisson) + inv_square(tau));
  vector[3] knots = mode + [-width, 0, width]';
  vector[3] slope;
  vector[3] log_envelope;
  for (i in 1 : 3) {
    slope[i] = compute_score(y, n, eta + knots[i], is_poisson) - knots[i] / square(tau);
    log_envelope[i] = compute_log_kernel(y, n, eta + knots[i], is_poisson)
                      - 0.5 * square(knots[i] / tau);
  }
  log_envelope[2] += abs(slope[2]) * width;  // the mode is not exact
  vector[3] log_mass = log_envelope + log([inv(slope[1]), 2 * width, -inv(slope[3])]');
  while (1) {
    int piece = categorical_rng(softmax(log_mass));
    real decrease = piece == 2 ? 0 : exponential_rng(1);
    real effect = piece == 2 ? uniform_rng(knots[1], knots[3])
                  : knots[piece] - decrease / slope[piece];
    real log_density = compute_log_kernel(y, n, eta + effect, is_poisson)
                       - 0.5 * square(effect / tau);
    if (log_density + exponential_rng(1) > log_envelope[piece] - decrease) {
      return eta + effect;
    }
  }
}
