// The binomial N under a 1 / N prior, summed from max(y) to a bound.
data {
  int<lower=1> n;
  array[n] int<lower=0> y;
  int<lower=max(y)> bound;
}
transformed data {
  int lowest = max(y);
  vector[bound - lowest + 1] sizes = linspaced_vector(bound - lowest + 1, lowest, bound);
  // The part of each term that does not depend on theta.
  vector[bound - lowest + 1] constant = -log(sizes);
  for (count in y) {
    constant += lchoose(sizes, count);
  }
}
parameters {
  real<lower=0, upper=1> theta;
}
model {
  target += sum(y) * logit(theta) + log_sum_exp(constant + n * log1m(theta) * sizes);
}
generated quantities {
  int N = lowest - 1 + categorical_logit_rng(constant + n * log1m(theta) * sizes);
}
