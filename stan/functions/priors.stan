/**
 * Log density, up to a constant, of a prior that is given as data.
 *
 * A parameter's declared bounds truncate it: normal(0, 1) on a standard deviation is
 * half-normal.
 *
 * @param x The parameter
 * @param prior The family's number, then its arguments, padded with zeros to length 4:
 *   0 flat
 *   1 normal(location, scale)
 *   2 student_t(df, location, scale); df = 1 is the Cauchy
 *   3 lognormal(location, scale)
 *   4 gamma(shape, rate); shape = 1 is the exponential
 *   5 beta(a, b)
 */
real prior_lpdf(real x, data vector prior) {
  if (prior[1] == 0) {
    return 0;
  } else if (prior[1] == 1) {
    return -0.5 * square((x - prior[2]) / prior[3]);
  } else if (prior[1] == 2) {
    return -0.5 * (prior[2] + 1) * log1p(square((x - prior[3]) / prior[4]) / prior[2]);
  } else if (prior[1] == 3) {
    return -log(x) - 0.5 * square((log(x) - prior[2]) / prior[3]);
  } else if (prior[1] == 4) {
    return lmultiply(prior[2] - 1, x) - prior[3] * x;
  } else if (prior[1] == 5) {
    return lmultiply(prior[2] - 1, x) + lmultiply(prior[3] - 1, 1 - x);
  }
  fatal_error("A prior's family must be 0 to 5, not ", prior[1]);
}

/**
 * The same prior on each element of a vector.
 */
real prior_lpdf(vector x, data vector prior) {
  real total = 0;
  if (prior[1] == 1) {
    return -0.5 * dot_self(x - prior[2]) / square(prior[3]);
  } else if (prior[1] == 2) {
    return -0.5 * (prior[2] + 1)
           * sum(log1p(square(x - prior[3]) / (prior[2] * square(prior[4]))));
  }
  for (element in x) {
    total += prior_lpdf(element | prior);
  }
  return total;
}
