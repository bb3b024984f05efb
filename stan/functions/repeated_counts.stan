// The likelihood of repeated binomial counts at many sites. It needs functions/abundance.stan.
//
// A site's history is its counts in descending order, padded with zeros. A batch is a run of
// consecutive sites with equal history and weight; one vectorised call sums over N for a batch.

/**
 * intercept + X * slope, where X may have no columns.
 */
vector compute_linear_predictor(real intercept, data matrix X, vector slope) {
  if (cols(X) == 0) {
    return rep_vector(intercept, rows(X));
  }
  return intercept + X * slope;
}

/**
 * The mean of log(p) over visits, from two points: one standard deviation of logit(p) each side.
 *
 * @param W_moments The mean cross-products of the covariates of detection
 */
real approximate_mean_log_detection(real detection, vector slope, data matrix W_moments) {
  if (rows(slope) == 0) {
    return log(detection);
  }
  real logit_p = logit(detection);
  real sd = sqrt(1e-6 + quad_form(W_moments, slope));
  return (log_inv_logit(logit_p - sd) + log_inv_logit(logit_p + sd)) / 2;
}

/**
 * The number of counts at each site.
 */
array[] int count_visits(array[] int site, int n_sites) {
  array[n_sites] int visit_count = zeros_int_array(n_sites);
  for (i in site) {
    visit_count[i] += 1;
  }
  return visit_count;
}

/**
 * Each site's history.
 */
array[,] int tabulate_histories(array[] int count, array[] int site, int n_sites) {
  int max_visits = max(count_visits(site, n_sites));
  array[n_sites, max_visits] int history = rep_array(0, n_sites, max_visits);
  array[n_sites] int visit = zeros_int_array(n_sites);
  for (j in reverse(sort_indices_asc(count))) {
    visit[site[j]] += 1;
    history[site[j], visit[site[j]]] = count[j];
  }
  return history;
}

/**
 * The first site of each batch, followed by the number of sites plus 1.
 */
array[] int find_batch_starts(array[,] int history, vector weight) {
  array[size(history)] int batch_start = ones_int_array(size(history));
  int batch_count = 1;
  for (i in 2 : size(history)) {
    if (weight[i] != weight[i - 1]
        || squared_distance(to_vector(history[i]), to_vector(history[i - 1])) > 0) {
      batch_count += 1;
      batch_start[batch_count] = i;
    }
  }
  return append_array(batch_start[1 : batch_count], {size(history) + 1});
}

/**
 * The largest total count that takes the finite sum, or 1. Above 500, the window is faster.
 */
int find_max_degree(array[,] int history) {
  int max_degree = 1;
  for (y in history) {
    if (sum(to_vector(y)) <= 500) {
      max_degree = max(max_degree, sum(y));
    }
  }
  return max_degree;
}

/**
 * For each history, log(c_k) of the finite sum for k from 0 to find_max_degree(history).
 */
array[] vector tabulate_log_coefficients(array[,] int history) {
  int max_degree = find_max_degree(history);
  array[size(history)] vector[max_degree + 1] log_c;
  for (b in 1 : size(history)) {
    log_c[b] = rep_vector(negative_infinity(), max_degree + 1);
    if (sum(to_vector(history[b])) <= max_degree) {
      log_c[b, history[b, 1] + 1 : sum(history[b]) + 1] = compute_log_coefficients(history[b]);
    }
  }
  return log_c;
}

/**
 * Each site's log q: the log probability that an animal is missed on all of its visits.
 */
vector compute_log_miss_probabilities(vector logit_p, array[] int site, int n_sites) {
  vector[n_sites] log_q = zeros_vector(n_sites);
  for (j in 1 : size(site)) {
    log_q[site[j]] -= log1p_exp(logit_p[j]);
  }
  return log_q;
}

/**
 * The log likelihood of all sites, with N summed out.
 *
 * @param site The site of each count
 * @param log_lambda Each site's log expected abundance, if it is not a structural zero
 * @param logit_p The logit of each count's detection probability
 * @param dispersion 0 for Poisson abundance
 * @param zero_inflation The probability of a structural zero; may be 0
 * @param weight The multiplier of each site's log likelihood
 * @param history From tabulate_histories
 * @param batch_start From find_batch_starts
 * @param log_c From tabulate_log_coefficients, for the first site of each batch
 */
real repeated_counts_lpmf(array[] int count, array[] int site, vector log_lambda, vector logit_p,
                          real dispersion, real zero_inflation, data vector weight,
                          array[,] int history, array[] int batch_start,
                          data array[] vector log_c) {
  int n_sites = rows(log_lambda);
  int max_degree = dispersion > 0 ? rows(log_c[1]) - 1 : 1;
  vector[max_degree + 1] log_rising = compute_log_rising_factors(dispersion, max_degree);
  tuple(vector[n_sites], vector[n_sites]) thinned
    = thin_abundance(log_lambda, compute_log_miss_probabilities(logit_p, site, n_sites),
                     dispersion);
  real total = sum(weight) * log1m(zero_inflation) + dot_product(weight, thinned.1)
               + dot_product(weight[site] .* to_vector(count), logit_p);
  for (b in 1 : size(log_c)) {
    int first = batch_start[b];
    int last = batch_start[b + 1] - 1;
    if (history[first, 1] > 0) {
      total += weight[first] * sum_log_moments(history[first], thinned.2[first : last],
                                               dispersion, log_c[b], log_rising);
    } else if (zero_inflation > 0) {
      // A site with no detection may also be a structural zero.
      total += weight[first] * sum(log1p_exp(logit(zero_inflation) - thinned.1[first : last]));
    }
  }
  return total;
}

/**
 * Each site's log likelihood, and a draw of its N given its counts.
 * The arguments are those of repeated_counts_lpmf.
 */
tuple(vector, vector) evaluate_sites_rng(array[] int count, array[] int site, vector log_lambda,
                                         vector logit_p, real dispersion, real zero_inflation,
                                         array[,] int history, array[] int batch_start,
                                         data array[] vector log_c) {
  int n_sites = rows(log_lambda);
  vector[rows(log_c[1])] log_rising = compute_log_rising_factors(dispersion, rows(log_c[1]) - 1);
  tuple(vector[n_sites], vector[n_sites]) thinned
    = thin_abundance(log_lambda, compute_log_miss_probabilities(logit_p, site, n_sites),
                     dispersion);
  vector[n_sites] log_lik = log1m(zero_inflation) + thinned.1;
  vector[n_sites] N;
  for (j in 1 : size(count)) {
    log_lik[site[j]] += count[j] * logit_p[j];
  }
  for (b in 1 : size(log_c)) {
    for (i in batch_start[b] : batch_start[b + 1] - 1) {
      real log_moment = sum_log_moments(history[i], thinned.2[i : i], dispersion, log_c[b],
                                        log_rising);
      real log_structural_zero = history[i, 1] == 0 ? log(zero_inflation) : negative_infinity();
      log_lik[i] = log_sum_exp(log_lik[i] + log_moment, log_structural_zero);
      N[i] = bernoulli_rng(exp(log_structural_zero - log_lik[i]))
             ? 0 : conditional_abundance_rng(history[i], thinned.2[i], dispersion, log_moment);
    }
  }
  return (log_lik, N);
}

/**
 * Draw a new N for each site. The arguments are those of repeated_counts_lpmf.
 */
vector site_abundance_rng(vector log_lambda, real dispersion, real zero_inflation) {
  vector[rows(log_lambda)] N;
  for (i in 1 : rows(N)) {
    N[i] = bernoulli_rng(zero_inflation) ? 0 : abundance_rng(log_lambda[i], dispersion);
  }
  return N;
}

/**
 * Draw each count from binomial(N, p). Where N exceeds 1e9, p is tiny and the count is Poisson.
 */
array[] int repeated_counts_rng(data vector N, vector p) {
  array[rows(N)] int count;
  for (j in 1 : rows(N)) {
    count[j] = N[j] < 1e9 ? binomial_rng(to_int(N[j]), p[j]) : poisson_rng(fmin(N[j] * p[j], 1e9));
  }
  return count;
}
