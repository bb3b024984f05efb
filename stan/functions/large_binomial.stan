/**
 * A binomial draw whose number of trials may exceed Stan's largest integer.
 *
 * @param trials A whole number
 * @param p The probability of an event
 */
real large_binomial_rng(data real trials, real p) {
  int billions = to_int(trials / 1e9);
  real events = binomial_rng(to_int(trials - 1e9 * billions), p);
  for (i in 1 : billions) {
    events += binomial_rng(1000000000, p);
  }
  return events;
}
