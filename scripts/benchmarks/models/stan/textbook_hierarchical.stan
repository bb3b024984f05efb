// Partial pooling on the logit scale, non-centred.
data {
  int<lower=0> J;
  array[J] int<lower=0> n;
  array[J] int<lower=0> y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
}
model {
  mu ~ normal(0, 5);
  tau ~ exponential(1);
  z ~ std_normal();
  y ~ binomial_logit(n, mu + tau * z);
}
