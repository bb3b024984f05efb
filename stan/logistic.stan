// Quantal dose-response curves.
//
// With F the inverse link and x the dose or its logarithm, the probability of an event is
//   background + (1 - background) F(intercept + slope x)   on a rising curve,
//                (1 - background) F(intercept + slope x)   on a falling curve.
// Each row is a batch of subjects, whose events are binomial or beta-binomial.
// Slopes are separate, common, or pooled: slope ~ normal(slope_mean, slope_sd).
functions {
  #include functions/priors.stan
  #include functions/links.stan
  #include functions/binomial_families.stan
  #include functions/dose_curve.stan
}
data {
  int<lower=1> N;                          // batches
  int<lower=1> G;                          // curves
  array[N] int<lower=1, upper=G> curve;    // curve of each batch
  vector[N] dose;                          // ignored for a control
  vector<lower=0, upper=1>[N] control;     // 1 for an untreated batch, else 0
  vector<lower=0>[N] trials;               // subjects
  vector<lower=0, upper=trials>[N] events; // subjects with the event
  vector<lower=0>[N] weight;               // times that each batch occurs; 1 for raw data
  int<lower=0, upper=1> log_dose;          // 1: x = ln(dose); 0: x = dose
  int<lower=1> link;                       // coded as in functions/links.stan
  int<lower=1, upper=3> slopes;            // 1 separate, 2 common, 3 pooled
  int<lower=0, upper=1> overdispersed;     // 1 beta-binomial, 0 binomial
  int<lower=0> B;                          // background rates
  array[G] int<lower=0, upper=B> background_of;  // rate of each curve; 0 if it has no controls
  vector<lower=0, upper=1>[G] falling;     // 1 if events fall with dose, else 0
  // Priors, coded as in functions/priors.stan.
  vector[G] centre;                        // the x at which prior_intercept applies
  vector[4] prior_intercept;               // on intercept + slope * centre
  vector[4] prior_slope;                   // on slope_mean when slopes are pooled
  vector[4] prior_slope_sd;                // used when slopes are pooled
  vector[4] prior_background;              // used when B > 0
  vector[4] prior_correlation;             // used when overdispersed = 1
  // Centring. These two affect the sampler's efficiency, not the posterior.
  vector[G] pivot;                         // an x near each curve's LD50; `centre` will do
  matrix[slopes == 3 ? G + 1 : 0, 2] slope_approximation;  // see functions/dose_curve.stan
  int<lower=0, upper=1> prior_only;        // 1 omits the likelihood
  int<lower=0, upper=1> pointwise;         // 1 writes log_lik and events_rep
}
transformed data {
  int S = slopes == 2 ? 1 : G;             // distinct slopes
  vector[N] centered_x = zeros_vector(N);  // x - pivot
  array[N] int background_index;           // into append_row(0, background)
  for (i in 1:N) {
    background_index[i] = 1 + background_of[curve[i]];
    if (control[i] == 1 && background_index[i] == 1) {
      fatal_error("Batch ", i, " is a control, so background_of[", curve[i], "] must not be 0.");
    } else if (control[i] == 0 && log_dose && dose[i] <= 0) {
      fatal_error("dose[", i, "] must be positive unless the batch is a control, got ", dose[i]);
    } else if (control[i] == 0) {
      centered_x[i] = (log_dose ? log(dose[i]) : dose[i]) - pivot[curve[i]];
    }
  }
  real slope_scale = norm2(centered_x) > 0 ? sqrt(N) / norm2(centered_x) : 1;
  real median_eta = apply_link(0.5, link);
}
parameters {
  vector[G] pivot_intercept;               // linear predictor at x = pivot
  vector<lower=0>[slopes == 3] slope_sd;
  vector<offset=whiten_mean(slope_sd, slope_approximation)[1],
         multiplier=whiten_mean(slope_sd, slope_approximation)[2]>[slopes == 3] slope_mean;
  vector<offset=whiten_slopes(slope_mean, slope_sd, slope_approximation, S, slope_scale)[1],
         multiplier=whiten_slopes(slope_mean, slope_sd, slope_approximation, S, slope_scale)[2]
        >[S] distinct_slope;               // per unit of x
  vector<lower=0, upper=1>[B] background;  // probability of a response without a dose
  vector<lower=0, upper=1>[overdispersed] correlation;  // between two subjects of a batch
}
transformed parameters {
  vector[G] slope = slopes == 2 ? rep_vector(distinct_slope[1], G) : distinct_slope;
}
model {
  target += prior_lpdf(pivot_intercept + slope .* (centre - pivot) | prior_intercept);
  if (slopes == 3) {
    target += prior_lpdf(slope_mean | prior_slope) + prior_lpdf(slope_sd | prior_slope_sd);
    distinct_slope ~ normal(slope_mean[1], slope_sd[1]);
  } else {
    target += prior_lpdf(distinct_slope | prior_slope);
  }
  target += prior_lpdf(background | prior_background);
  target += prior_lpdf(correlation | prior_correlation);

  vector[N] eta = pivot_intercept[curve] + slope[curve] .* centered_x;
  if (!prior_only && link == 1 && B == 0 && !overdispersed) {
    // The binomial logit likelihood: a special case of the next branch, with a cheaper gradient.
    target += dot_product(weight .* events, eta) - dot_product(weight .* trials, log1p_exp(eta));
  } else if (!prior_only) {
    array[2] vector[N] probability = apply_inverse_link(eta, link);
    if (B > 0) {
      probability = add_background(probability, append_row(0, background)[background_index],
                                   control, falling[curve]);
    }
    events ~ binomial_family(trials, weight, probability, correlation);
  }
}
generated quantities {
  vector[G] intercept = pivot_intercept - slope .* pivot;  // linear predictor at x = 0
  // In the units of `dose`. It has no posterior mean: summarise it by quantiles.
  vector[G] ld50 = pivot + (median_eta - pivot_intercept) ./ slope;
  if (log_dose) {
    ld50 = exp(ld50);
  }
  vector[N * pointwise] log_lik;           // of one occurrence of each batch
  array[N * pointwise] int events_rep;
  if (pointwise) {
    vector[N] eta = pivot_intercept[curve] + slope[curve] .* centered_x;
    array[2] vector[N] probability
      = add_background(apply_inverse_link(eta, link), append_row(0, background)[background_index],
                       control, falling[curve]);
    log_lik = compute_binomial_log_lik(events, trials, probability, correlation);
    events_rep = binomial_family_rng(trials, probability, correlation);
  }
}
