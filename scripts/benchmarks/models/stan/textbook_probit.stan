// Probit regression with Cauchy priors.
data {
  int<lower=0> N;
  int<lower=0> K;
  matrix[N, K] X;
  array[N] int<lower=0, upper=1> y;
}
parameters {
  vector[K] beta;
}
model {
  beta ~ cauchy(0, 2.5);
  y ~ bernoulli(Phi(X * beta));
}
