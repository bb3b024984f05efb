// Binomial and beta-binomial likelihoods. In every function:
// - counts are reals, since they may exceed Stan's 32-bit integers;
// - `probability` holds the probabilities of an event and of a non-event, as apply_inverse_link
//   returns them;
// - `correlation` is empty for the binomial. For the beta-binomial its one element is the
//   correlation between two trials of a row.

/**
 * Sum of the beta distribution's shapes. It is at most 1e10, so that differences of log-gamma
 * functions keep their precision.
 *
 * @param correlation Correlation between two trials of a row
 */
real compute_concentration(real correlation) {
  return (1 - correlation) / (correlation + 1e-10);
}

/**
 * Log likelihood of all rows, without the binomial coefficients.
 *
 * @param events Events in each row
 * @param trials Trials in each row
 * @param weight Number of times that each row occurs
 */
real binomial_family_lpdf(data vector events, data vector trials, data vector weight,
                          array[] vector probability, vector correlation) {
  int N = rows(events);
  real total = 0;
  for (outcome in 1:2) {
    // An outcome that did not occur contributes nothing, even where its probability is 0.
    array[N] int occurred;
    int K = 0;
    for (i in 1:N) {
      if (outcome == 1 ? events[i] > 0 : events[i] < trials[i]) {
        K += 1;
        occurred[K] = i;
      }
    }
    array[K] int index = occurred[1:K];
    if (rows(correlation) == 0) {
      total += dot_product((weight .* (outcome == 1 ? events : trials - events))[index],
                           log(probability[outcome][index]));
    } else {
      vector[K] shape = compute_concentration(correlation[1]) * probability[outcome][index];
      total += dot_product(weight[index],
                           lgamma(shape + (outcome == 1 ? events : trials - events)[index])
                           - lgamma(shape));
    }
  }
  if (rows(correlation) == 1) {
    real concentration = compute_concentration(correlation[1]);
    total -= dot_product(weight, lgamma(concentration + trials) - lgamma(concentration));
  }
  return total;
}

/**
 * Normalised log likelihood of each row.
 *
 * @param events Events in each row
 * @param trials Trials in each row
 */
vector compute_binomial_log_lik(data vector events, data vector trials,
                                array[] vector probability, vector correlation) {
  vector[rows(events)] log_lik = lchoose(trials, events);
  for (i in 1:rows(events)) {
    log_lik[i] += binomial_family_lpdf(events[i:i] | trials[i:i], [1]', probability[:, i:i],
                                       correlation);
  }
  return log_lik;
}

/**
 * Replicated events of each row.
 *
 * @param trials Trials in each row; at most 2^31 - 1
 */
array[] int binomial_family_rng(data vector trials, array[] vector probability,
                                vector correlation) {
  array[rows(trials)] int events;
  for (i in 1:rows(trials)) {
    real p = fmin(probability[1, i], 1);
    if (rows(correlation) == 1) {
      real concentration = compute_concentration(correlation[1]);
      p = beta_rng(concentration * p + 1e-100, concentration * probability[2, i] + 1e-100);
    }
    events[i] = binomial_rng(to_int(trials[i]), p);
  }
  return events;
}
