// The likelihood of quantal_mixture.stan. A cell is a set of batches with one probability of a
// response. Its two probabilities, of a response and of none, are kept apart for precision.
// A grouping is the sets of subjects that share a beta-distributed probability: 1 the batches;
// 2 the treated cells and the controls' batches. A segment is a curve under one grouping, at index
// curve + G * (grouping - 1).

/**
 * The likelihood as a weighted sum of terms, sorted by segment. A term is log(probability) for the
 * binomial, and lgamma(concentration * probability + count) for the beta-binomial.
 *
 * @param kind Each cell's; 0 for a control
 * @param outcomes By batch, the count of each outcome. Given the trials as one outcome of
 *   probability 1, the terms sum to the logarithm of the beta-binomial's denominator
 * @param groupings 1, or 2 to list the terms of the cells' totals too
 * @return Each term's index into the stacked probabilities, its count and its weight; and the
 *   number of terms up to the end of each segment, with a leading 0
 */
tuple(array[] int, vector, vector, array[] int) list_terms(
    array[] int curve, array[] int kind, array[] int batch_count, matrix outcomes, vector weight,
    int overdispersed, int groupings) {
  int N = size(curve);
  array[cols(outcomes) * 2 * (N + rows(outcomes))] int index;
  vector[size(index)] count, term_weight;
  array[groupings * max(curve) + 1] int stop = zeros_int_array(groupings * max(curve) + 1);
  int K = 0;
  for (grouping in 1:groupings) {
    int last = 0;
    for (i in 1:N) {
      matrix[batch_count[i], cols(outcomes)] y = outcomes[(last + 1):(last + batch_count[i])];
      vector[batch_count[i]] w = weight[(last + 1):(last + batch_count[i])];
      last += batch_count[i];
      if (grouping == 2 && kind[i]) {
        (y[1], w) = (w' * y, one_hot_vector(rows(w), 1));
      }
      for (outcome in 1:cols(y)) {
        real total_weight = 0;
        for (m in 1:rows(y)) {
          if (w[m] * y[m, outcome] > 0) {
            K += 1;
            (index[K], count[K]) = (i + N * (outcome - 1), y[m, outcome]);
            term_weight[K] = overdispersed ? w[m] : w[m] * y[m, outcome];
            total_weight += w[m];
          }
        }
        if (overdispersed && total_weight > 0) {
          K += 1;
          (index[K], count[K], term_weight[K]) = (i + N * (outcome - 1), 0.0, -total_weight);
        }
      }
      stop[(grouping - 1) * max(curve) + curve[i] + 1] = K;
    }
  }
  return (index[:K], count[:K], term_weight[:K], stop);
}

/**
 * The sum of each segment's terms.
 *
 * @param probability Each cell's probability of the first outcome, then of any second
 * @param correlation As in binomial_families.stan
 */
vector sum_terms(vector probability, vector correlation,
                 data tuple(array[] int, vector, vector, array[] int) terms) {
  vector[size(terms.1)] value;
  if (rows(correlation) == 0) {
    value = log(probability[terms.1]);
  } else {
    value = lgamma((compute_concentration(correlation[1]) * probability)[terms.1] + terms.2);
  }
  vector[size(terms.4) - 1] total;
  for (g in 1:rows(total)) {
    total[g] = dot_product(terms.3[(terms.4[g] + 1):terms.4[g + 1]],
                           value[(terms.4[g] + 1):terms.4[g + 1]]);
  }
  return total;
}

/**
 * Each curve's log likelihood, from each segment's.
 *
 * @param share The prior probability of grouping 2; 0 if there is none
 */
vector mix_groupings(vector log_lik, data real share) {
  int G = rows(log_lik) %/% 2;
  return share > 0 ? log_sum_exp(log1m(share) + log_lik[:G], log(share) + log_lik[(G + 1):])
                   : log_lik;
}

/**
 * Each cell's probability of a response, then each cell's of none. With times, they are
 * conditional on no response by the start of the cell's interval.
 *
 * @param eta Linear predictor on the link's scale; with times, at the end of the interval
 * @param rise With times, the increase of eta over the interval; otherwise empty
 * @param plateau Each curve's share of susceptible subjects; empty for 1
 * @param background Each cell's probability of a response without a dose
 * @param kind Each cell's: 0 control, 1 rising curve, 2 falling curve, 3 rising after time 0
 */
vector compute_cell_probabilities(vector eta, vector rise, int link, vector plateau,
                                  vector background, array[] int curve, array[] int kind) {
  int N = rows(eta);
  array[2] vector[N] at_end = apply_inverse_link(eta, link);
  array[rows(rise) ? 2 : 0] vector[N] at_start;
  if (rows(rise)) {
    at_start = apply_inverse_link(eta - rise, link);
  }
  vector[rows(plateau)] immune = 1 - plateau;
  vector[2 * N] probability;
  for (i in 1:N) {
    if (kind[i] == 0) {
      probability[i] = background[i];
      probability[N + i] = 1 - background[i];
    } else {
      real response = at_end[1 + (kind[i] == 2), i];
      real none = at_end[2 - (kind[i] == 2), i];
      if (kind[i] == 3) {  // at_end[1] - at_start[1], without cancellation in either tail
        response = response * at_start[2, i] - at_start[1, i] * none;
      }
      if (rows(plateau)) {
        response *= plateau[curve[i]];
        none = fma(plateau[curve[i]], none, immune[curve[i]]);
      }
      if (kind[i] == 3) {
        real at_risk = response + none + 1e-100;
        response /= at_risk;
        none /= at_risk;
      }
      // The floor keeps the gradient finite in a component that the data exclude.
      real background_response = background[i] * none;
      probability[i] = fmax(response + background_response, 1e-100);
      probability[N + i] = fmax(none - background_response, 1e-100);
    }
  }
  return probability;
}

/**
 * One component's coefficients, as columns: the intercept at the pivot, the slope and time_slope.
 *
 * @param slope One element, one for each curve, or none for 0
 * @param time_slope Empty for 0
 * @param plateau Empty for 1
 * @param alignment As in quantal_mixture.stan
 */
matrix align_coefficients(vector intercept, vector slope, vector time_slope, vector plateau,
                          data matrix alignment) {
  int G = rows(intercept);
  matrix[G, 3] theta = rep_matrix(0, G, 3);
  theta[:, 1] = (rows(plateau) ? intercept - log(plateau) : intercept) + alignment[:, 1];
  theta[:, 2] = rows(slope) == G ? slope .* alignment[:, 2] : sum(slope) * alignment[:, 2];
  if (rows(time_slope)) {
    theta[:, 3] = time_slope .* alignment[:, 3];
  }
  return theta;
}

/**
 * Log prior of each curve's coefficients in one component, with the log Jacobian of `alignment`. A
 * slope that curves share, or the hyperparameters of pooled slopes, are divided equally among them.
 *
 * @param theta From align_coefficients
 * @param slope_mean, slope_sd Empty unless pooled; before alignment
 * @param centre The x and ln(time) at which the intercept's prior applies, less the pivot
 * @param slopes 0 no dose, 1 separate, 2 common, 3 pooled
 * @param priors Of the intercept, the slope, slope_sd and time_slope
 */
vector compute_coefficient_priors(matrix theta, vector slope_mean, vector slope_sd,
                                  data matrix alignment, data matrix centre, int slopes, int timed,
                                  data array[] vector priors) {
  int G = rows(theta);
  vector[G] total = zeros_vector(G);
  if (slopes == 3) {
    total += (prior_lpdf(slope_mean * alignment[1, 2] | priors[2]) + 2 * log(alignment[1, 2])
              + prior_lpdf(slope_sd * alignment[1, 2] | priors[3])) / G;
  }
  for (g in 1:G) {
    total[g] += prior_lpdf(theta[g, 1] + dot_product(theta[g, 2:3], centre[g]) | priors[1]);
    if (slopes == 1 || slopes == 2) {
      total[g] += (prior_lpdf(theta[g, 2] | priors[2]) + log(alignment[g, 2]))
                  / (slopes == 2 ? G : 1);
    }
    if (timed) {
      total[g] += prior_lpdf(theta[g, 3] | priors[4]) + log(alignment[g, 3]);
    }
  }
  return total;
}

/** Normalised beta log density of each curve's plateau; zeros if `plateau` is empty. */
vector compute_plateau_priors(vector plateau, data matrix shapes) {
  if (rows(plateau) == 0) {
    return zeros_vector(rows(shapes));
  }
  return (shapes[:, 1] - 1) .* log(plateau) + (shapes[:, 2] - 1) .* log1m(plateau)
         - lbeta(shapes[:, 1], shapes[:, 2]);
}
