// Priors on regression coefficients, shared by the two factorial programs.
//
// The coefficients come in consecutive groups. One in group g follows prior[g] (the slab) with
// probability inclusion[g], and otherwise normal(0, spike[g] * noise_scale). So inclusion = 1 is
// an ordinary prior, inclusion = 0 is ridge regression, and any value between is a continuous
// spike and slab, whose slab must be normal with mean zero.

/**
 * Log prior density of all the coefficients, up to a constant.
 *
 * @param coefficients The coefficients, group by group
 * @param noise_scale The residual sd, or the factor by which overdispersion widens standard errors
 * @param group_size Number of coefficients in each group
 * @param prior Each group's slab, encoded as for prior_lpdf
 * @param inclusion Each group's prior probability of the slab
 * @param spike Each group's spike sd, divided by noise_scale
 */
real shrinkage_lpdf(vector coefficients, real noise_scale, data array[] int group_size,
                    data array[] vector prior, data vector inclusion, data vector spike) {
  real total = 0;
  int start = 1;
  for (g in 1:size(group_size)) {
    vector[group_size[g]] beta = segment(coefficients, start, group_size[g]);
    start += group_size[g];
    if (inclusion[g] == 1) {
      total += prior_lpdf(beta | prior[g]);
    } else if (inclusion[g] == 0) {
      total += normal_lpdf(beta | 0, spike[g] * noise_scale);
    } else {
      real spike_sd = spike[g] * noise_scale;
      real slab_sd = prior[g, 3];
      vector[group_size[g]] squared = square(beta);
      total += sum(log_sum_exp(
          log((1 - inclusion[g]) / spike_sd) - 0.5 / square(spike_sd) * squared,
          log(inclusion[g] / slab_sd) - 0.5 / square(slab_sd) * squared));
    }
  }
  return total;
}

/**
 * Stop with an error unless shrinkage_lpdf can use these groups.
 *
 * @param K Number of coefficients
 * @param group_size, prior, inclusion As in shrinkage_lpdf
 */
void validate_prior_groups(int K, array[] int group_size, array[] vector prior,
                           vector inclusion) {
  if (sum(group_size) != K) {
    fatal_error("group_size must sum to K = ", K, ", got ", group_size);
  }
  for (g in 1:size(group_size)) {
    if (prior[g, 1] > 2) {
      fatal_error("prior[", g, "] must be flat, normal or Student t, got ", prior[g]);
    }
    if (inclusion[g] > 0 && inclusion[g] < 1 && (prior[g, 1] != 1 || prior[g, 2] != 0)) {
      fatal_error("prior[", g, "] must be normal with mean 0 beside a spike, got ", prior[g]);
    }
  }
}
