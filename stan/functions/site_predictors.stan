// Linear predictors with random effects, for count_survey.stan and occupancy.stan.

/**
 * The cluster column of each level, with levels numbered through all the columns.
 */
array[] int list_level_columns(array[] int level_count) {
  array[sum(level_count)] int column;
  for (c in 1 : size(level_count)) {
    column[sum(level_count[ : c - 1]) + 1 : sum(level_count[ : c])] = rep_array(c, level_count[c]);
  }
  return column;
}

/**
 * intercept + X * slope, plus the effect of each row's level in each cluster column.
 */
vector compute_predictor(real intercept, data matrix X, vector slope, vector effect,
                         array[,] int level) {
  vector[rows(X)] predictor = cols(X) ? intercept + X * slope : rep_vector(intercept, rows(X));
  for (index in level) {
    predictor += effect[index];
  }
  return predictor;
}

/**
 * A separate prior on each element. It needs functions/priors.stan.
 */
real column_priors_lpdf(vector x, data array[] vector prior) {
  real total = 0;
  for (k in 1 : rows(x)) {
    total += prior_lpdf(x[k] | prior[k]);
  }
  return total;
}
