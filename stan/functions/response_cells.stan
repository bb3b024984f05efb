// The curve and the likelihood of response_curve.stan. A cell is a set of rows with one mean.

/**
 * Brain and Cousens's curve, from 1 at dose 0 to a peak and then towards 0. It is 1/2 at eta = 0.
 *
 * @param eta Log-logistic linear predictor
 * @param log_dose Natural logarithm of the dose over the dose at which eta is 0
 * @param hormesis Initial gradient with respect to that ratio
 */
vector compute_hormetic_curve(vector eta, vector log_dose, vector hormesis) {
  return exp(log1p_exp(log(hormesis) + log_dose) - log1p_exp(log1p(2 * hormesis) + eta));
}

/**
 * Each cell's log likelihood, without the part that does not depend on `mu` or on `variance`.
 *
 * @param family 1 normal, 2 Student t, 3 log-normal, 4 Poisson, 5 negative binomial
 * @param mu Each cell's mean; for the log-normal, its median
 * @param variance For a measurement, the squared scale is variance[1] + variance[2] mu^2
 * @param dispersion Its one element, for the negative binomial
 * @param cells Each cell's number of rows, their mean, and their sum of squares about it; for the
 *   log-normal, of their logarithms. Under the Student t the rows of a cell are equal
 */
vector compute_cell_log_likelihoods(int family, vector mu, vector variance, vector dispersion,
                                    data matrix cells) {
  int N = rows(mu);
  if (family == 4) {
    return cells[:, 1] .* (cells[:, 2] .* log(mu) - mu);
  } else if (family == 5) {
    return cells[:, 1] .* (cells[:, 2] .* log(mu) - (cells[:, 2] + inv(dispersion[1]))
                                                    .* log1p(dispersion[1] * mu));
  }
  vector[N] scale_squared = variance[1] + variance[2] * square(mu);
  vector[N] residual_squared = square(cells[:, 2] - (family == 3 ? log(mu) : mu));
  if (family == 2) {
    return -0.5 * cells[:, 1] .* (log(scale_squared)
                                  + 5 * log1p(0.25 * residual_squared ./ scale_squared));
  }
  return -0.5 * (cells[:, 1] .* log(scale_squared)
                 + (cells[:, 1] .* residual_squared + cells[:, 3]) ./ scale_squared);
}

/**
 * One component's intercepts, slopes and asymptotes, as columns.
 *
 * @param asymptote Empty for asymptotes of 0
 * @param alignment As in response_curve.stan
 * @param min_slope Added to each slope
 */
matrix align_parameters(vector intercept, vector slope, vector asymptote, data matrix alignment,
                        int is_nonnegative, real min_slope) {
  matrix[rows(slope), 3] theta;
  theta[:, 1] = intercept + alignment[:, 1];
  theta[:, 2] = min_slope + slope .* alignment[:, 2];
  theta[:, 3] = rows(asymptote) == 0 ? zeros_vector(rows(slope))
                : is_nonnegative ? asymptote .* alignment[:, 3] : asymptote + alignment[:, 3];
  return theta;
}
