// The binomial N model: theta given N, and counts that may exceed Stan's integers.

/**
 * The posterior of t = logit(theta) given N, with lambda integrated out. Its kernel is
 *   exp(A t) (1 + exp(t))^-E (1 + r exp(t))^-C,
 * which is log-concave. Under Raftery's prior r = 1, and theta is Beta(A, B).
 *
 * @param N Population size
 * @param trial_count Sum over the counts of the animals available to each
 * @param total_count Sum of the counts
 * @param a, b Arguments of theta's beta prior
 * @param shape, rate Arguments of lambda's gamma prior
 * @return A, B, C, E, r, the mode of t, and a scale: about the sd of t, and at most 1/2
 */
vector condition_detection(real N, real trial_count, real total_count,
                           real a, real b, real shape, real rate) {
  real A = total_count + a + shape;
  real B = fdim(trial_count, total_count) + b;
  real C = N + shape;
  real E = fdim(trial_count, N) + a + b;
  real r = 1 + rate;
  // The odds at the mode solve a quadratic; each form of its root avoids a cancellation.
  real linear = E + r * C - A * (1 + r);
  real root = hypot(linear, 2 * sqrt(r * A * B));
  real odds = linear > 0 ? 2 * A / (linear + root) : (root - linear) / (2 * r * B);
  real curvature = odds * (E / square(1 + odds) + C * r / square(1 + r * odds));
  return [A, B, C, E, r, log(odds), inv_sqrt(curvature + 4)]';
}

/**
 * The log of that kernel.
 *
 * @param t logit(theta)
 * @param conditional From condition_detection()
 */
real compute_log_kernel(real t, vector conditional) {
  real C = conditional[3];
  real E = conditional[4];
  real r = conditional[5];
  return t > 0 ? -conditional[2] * t - E * log1p(exp(-t)) - C * log(r + exp(-t))
               : conditional[1] * t - E * log1p(exp(t)) - C * log1p(r * exp(t));
}

/**
 * The log of the kernel's integral: a beta function if r = 1, otherwise by the trapezoid rule.
 *
 * @param conditional From condition_detection()
 */
real integrate_detection(vector conditional) {
  if (conditional[5] == 1) {
    return lbeta(conditional[1], conditional[2]);
  }
  real mode = conditional[6];
  real step_size = 0.7 * conditional[7];
  real log_maximum = compute_log_kernel(mode, conditional);
  real total = 1;
  for (direction in {-1, 1}) {
    real t = mode;
    real term = 1;
    while (term > 1e-12) {
      t += direction * step_size;
      term = exp(compute_log_kernel(t, conditional) - log_maximum);
      total += term;
    }
  }
  return log_maximum + log(total * step_size);
}

/**
 * An exact draw of theta given N, by rejection from a double exponential envelope.
 *
 * @param conditional From condition_detection()
 */
real detection_rng(vector conditional) {
  real mode = conditional[6];
  real width = 0.75 * conditional[7];
  real log_maximum = compute_log_kernel(mode, conditional);
  real decay = 0;
  while (decay < 0.5) {
    width *= 2;
    decay = log_maximum - fmax(compute_log_kernel(mode - width, conditional),
                               compute_log_kernel(mode + width, conditional));
  }
  // By concavity, the log kernel at mode + k * width is at most log_maximum + decay (1 - |k|).
  while (1) {
    real k = double_exponential_rng(0, 1 / decay);
    real log_ratio = compute_log_kernel(mode + k * width, conditional) - log_maximum;
    if (log(uniform_rng(0, 1)) < log_ratio - decay * (1 - abs(k))) {
      return inv_logit(mode + k * width);
    }
  }
  return not_a_number();
}

/**
 * The number of distinct values.
 *
 * @param y At least one count
 */
int count_distinct(array[] int y) {
  array[size(y)] int sorted = sort_asc(y);
  int distinct_count = 1;
  for (i in 2:size(y)) {
    distinct_count += sorted[i] != sorted[i - 1];
  }
  return distinct_count;
}

/**
 * A row for each distinct value, in increasing order: the value and its frequency.
 *
 * @param y At least one count
 */
matrix build_histogram(array[] int y) {
  matrix[count_distinct(y), 2] histogram = rep_matrix(0, count_distinct(y), 2);
  int index = 0;
  for (count in sort_asc(y)) {
    index += index == 0 || count != histogram[index, 1];
    histogram[index] = [count, histogram[index, 2] + 1];
  }
  return histogram;
}

/**
 * floor(x) as an int, clipped to [0, maximum]. Unlike to_int(), it accepts parameters.
 *
 * @param x Any real
 * @param maximum The largest result
 */
int floor_to_int(real x, int maximum) {
  int low = 0;
  int high = maximum;
  while (low < high) {
    int middle = (low + high + 1) %/% 2;
    if (x >= middle) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/**
 * A Poisson draw as a real.
 *
 * @param expected The mean; from 1e9 on, the normal approximation is used
 */
real real_poisson_rng(real expected) {
  if (expected == 0) {
    return 0;
  }
  return expected < 1e9 ? poisson_rng(expected) : round(normal_rng(expected, sqrt(expected)));
}

/**
 * A binomial draw as a real.
 *
 * @param N Number of trials; from 1e9 on, the Poisson or normal approximation is used
 * @param theta Probability of an event
 */
real real_binomial_rng(real N, real theta) {
  if (N < 1e9) {
    return binomial_rng(floor_to_int(N, 1000000000), theta);
  } else if (theta < 1e-3) {
    return real_poisson_rng(N * theta);
  }
  return fmin(N, round(N * theta + sqrt(N * theta * (1 - theta)) * std_normal_rng()));
}
