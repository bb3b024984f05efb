// Repeated counts whose detection has a beta distribution over visits, with N summed out.
// It needs functions/repeated_counts.stan.
//
// The sum runs over the excess m of N above a site's largest count. Given J counts, the sd of m is
// at least sqrt(m / J) for any parameters, and its terms are smooth. So the trapezoid rule is
// accurate on a grid that starts at the integers and widens to steps of 1.26 sqrt(m / J). Far
// beyond the counts the steps grow in proportion to m, so that a tail to 1e12 takes few nodes.

/**
 * The rate of the grid's final, geometric growth.
 */
real compute_grid_rate(int max_visits, int max_count) {
  return fmin(0.004, 0.1 / sqrt(1.0 * max_visits * max_count + 1));
}

/**
 * The number of nodes that reach an excess of 1e12.
 */
int count_grid_nodes(int max_visits, int max_count) {
  return max_visits + to_int(asinh(compute_grid_rate(max_visits, max_count)
                                   * sqrt(2.5e12 * max_visits))
                             / compute_grid_rate(max_visits, max_count));
}

/**
 * The excess at each node, and the log of its weight, in two columns.
 */
matrix build_grid(int max_visits, int max_count) {
  int n = count_grid_nodes(max_visits, max_count);
  real growth = 0.4 / max_visits;
  real rate = compute_grid_rate(max_visits, max_count);
  vector[n] index = linspaced_vector(n, 0, n - 1);
  vector[n] shifted = index - 4 - max_visits / 2.0;
  vector[n] angle = rate * log1p_exp(shifted);
  return append_col(index + growth * square(sinh(angle) / rate),
                    log1p(growth / rate * sinh(2 * angle) .* inv_logit(shifted)));
}

/**
 * Each site's history; the position of its first count, followed by the number of counts plus 1;
 * and the last site of the run that has the same counts, rows and weight.
 */
tuple(array[,] int, array[] int, array[] int) index_visits(array[] int count, array[] int site,
                                                           array[] int row, vector weight) {
  int n_sites = rows(weight);
  array[n_sites] int visit_count = count_visits(site, n_sites);
  array[n_sites + 1] int start = cumulative_sum(append_array({1}, visit_count));
  array[n_sites] int last = linspaced_int_array(n_sites, 1, n_sites);
  if (min(visit_count) == 0 || distance(to_vector(site), to_vector(sort_asc(site))) > 0) {
    reject("site must be ascending and include every value from 1 to n_sites");
  }
  vector[size(count)] key = to_vector(row) * (max(count) + 1) + to_vector(count);
  for (k in 2 : n_sites) {
    int i = n_sites + 1 - k;
    if (weight[i] == weight[i + 1] && visit_count[i] == visit_count[i + 1]
        && distance(sort_asc(segment(key, start[i], visit_count[i])),
                    sort_asc(segment(key, start[i + 1], visit_count[i]))) == 0) {
      last[i] = last[i + 1];
    }
  }
  return (tabulate_histories(count, site, n_sites), start, last);
}

/**
 * Gamma functions of N are tabulated once for each distinct pair of a row and a deficit from the
 * site's largest count, and once for each distinct pair of a largest count and a number of visits.
 *
 * @return For each count and then each site, its table and its deficit or largest count
 */
tuple(array[] int, array[] int) index_tables(array[] int count, array[] int site, array[] int row,
                                             array[,] int history) {
  int n = size(count) + size(history);
  array[n] int value = append_array(history[site, 1], history[ : , 1]);
  for (j in 1 : size(count)) {
    value[j] -= count[j];
  }
  vector[n] key = append_row(to_vector(row), -to_vector(count_visits(site, size(history))))
                  * (max(count) + 1) + to_vector(value);
  array[n] int order = sort_indices_asc(key);
  array[n] int table = ones_int_array(n);
  for (k in 2 : n) {
    table[order[k]] = table[order[k - 1]] + (key[order[k]] > key[order[k - 1]]);
  }
  return (table, value);
}

/**
 * The number of nodes that pass the upper tail of N at one site.
 *
 * @param detected The sum of the site's detection probabilities
 */
int count_needed_nodes(real lambda, real dispersion, real detected, array[] int y,
                       data matrix grid) {
  real rate = lambda * fmax(1, (1 + dispersion * sum(to_vector(y)))
                               / (1 + dispersion * lambda * detected));
  real limit = rate * (1 + 4 * sqrt(dispersion) + 12 * dispersion) + 5 * sqrt(rate) + 6
               + y[1] / 2.0;
  int n = 1;
  while (n < rows(grid) && grid[n, 1] < limit) {
    n += 1;
  }
  return n;
}

/**
 * The log likelihood of all sites.
 *
 * @param row Each count's index into logit_p, the logit of the mean detection probability
 * @param precision The sum of the two arguments of the beta distribution
 * @param dispersion Positive
 * @param visits, table_index, grid From index_visits, index_tables and build_grid
 */
real beta_binomial_counts_lpmf(array[] int count, array[] int row, vector log_lambda,
                               vector logit_p, real precision, real dispersion,
                               real zero_inflation, data vector weight,
                               tuple(array[,] int, array[] int, array[] int) visits,
                               tuple(array[] int, array[] int) table_index, data matrix grid) {
  int n_sites = rows(log_lambda);
  int n_counts = size(count);
  real shape = inv(dispersion);
  vector[rows(logit_p)] p = inv_logit(logit_p);
  vector[rows(p)] a = precision * p;
  vector[rows(p)] b = precision * inv_logit(-logit_p);
  vector[rows(p)] log_beta = lgamma(a) + lgamma(b) - lgamma(precision);
  // P(N) = Gamma(N + shape) / (N! Gamma(shape)) * ratio^N * P(0)
  vector[n_sites] log_odds = log(dispersion) + log_lambda;
  vector[n_sites] log_denominator = log1p_exp(log_odds);
  vector[n_sites] log_ratio = log_odds - log_denominator;
  real total = sum(weight) * (log1m(zero_inflation) - lgamma(shape));

  // Each run of identical sites needs its own number of nodes, and a table the most of any user.
  array[n_sites] int node_count;
  array[max(table_index.1)] int table_size = zeros_int_array(max(table_index.1));
  for (i in 1 : n_sites) {
    if (i == 1 || visits.3[i] != visits.3[i - 1]) {
      int first = visits.2[i];
      int last = visits.2[i + 1] - 1;
      node_count[i] = count_needed_nodes(exp(max(log_lambda[i : visits.3[i]])), dispersion,
                                         sum(p[row[first : last]]), visits.1[i], grid);
      for (t in append_array(table_index.1[first : last], {table_index.1[n_counts + i]})) {
        table_size[t] = max(table_size[t], node_count[i]);
      }
    }
  }
  matrix[max(table_size), size(table_size)] tables;
  for (i in 1 : n_sites) {
    if (i > 1 && visits.3[i] == visits.3[i - 1]) {
      continue;
    }
    int n = node_count[i];
    int last = visits.3[i];
    int peak = visits.1[i, 1];
    int J = visits.2[i + 1] - visits.2[i];
    int t = table_index.1[n_counts + i];
    int m = table_size[t];  // 0 once the table is filled
    if (m > 0) {
      tables[1 : m, t] = lgamma(grid[1 : m, 1] + peak + shape)
                         - J * lgamma(grid[1 : m, 1] + peak + precision)
                         + ((J - 1) * lgamma(grid[1 : m, 1] + peak + 1) + grid[1 : m, 2]);
      table_size[t] = 0;
    }
    vector[n] terms = tables[1 : n, t];
    real factor = 0;  // of the terms, which does not depend on N
    for (j in visits.2[i] : visits.2[i + 1] - 1) {
      t = table_index.1[j];
      m = table_size[t];
      if (m > 0) {
        tables[1 : m, t] = lgamma(grid[1 : m, 1] + table_index.2[j] + b[row[j]])
                           - lgamma(grid[1 : m, 1] + table_index.2[j] + 1);
        table_size[t] = 0;
      }
      terms += tables[1 : n, t];
      factor += lgamma(count[j] + a[row[j]]) - lgamma(count[j] + 1) - log_beta[row[j]];
    }
    // The sum of exponentials is the denominator of a softmax: see sum_log_polynomials.
    if (peak == 0 && zero_inflation > 0) {
      // A structural zero is one more category, which the other factors do not multiply.
      real log_zero = logit(zero_inflation) + lgamma(shape) - factor;
      total += weight[i] * ((last - i + 1) * (factor + log_zero) - categorical_logit_glm_lpmf(
        n + 1 | append_col(log_ratio[i : last], -shape * log_denominator[i : last]),
        append_row(terms, log_zero),
        append_col(append_row(grid[1 : n, 1]', ones_row_vector(n)), zeros_vector(2))));
    } else {
      total += weight[i] * ((last - i + 1) * (factor + terms[1])
                            + (peak + grid[1, 1]) * sum(log_ratio[i : last])
                            - shape * sum(log_denominator[i : last])
                            - categorical_logit_glm_lpmf(1 | to_matrix(log_ratio[i : last]), terms,
                                                         to_matrix(grid[1 : n, 1]')));
    }
  }
  return total;
}
