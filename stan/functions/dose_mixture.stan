// Dose-response models that average over links and over variants of each curve. The curves share a
// link, and each has its own variant. `log_joint[l, g, v]` is the log density of curve g's data and
// parameters under link l and variant v. The variants are independent given a regime, which the
// curves share: regime r has probability `regime_probability[r]`, and gives variant v the
// probability `variant_probability[r, v]`.

/** Log density of each link and regime, with the variants summed out. */
matrix sum_variants(array[] matrix log_joint, data vector regime_probability,
                    data matrix variant_probability) {
  int G = rows(log_joint[1]);
  int V = cols(log_joint[1]);
  matrix[size(log_joint), rows(regime_probability)] total;
  for (l in 1:size(log_joint)) {
    vector[G] largest;
    for (g in 1:G) {
      largest[g] = max(log_joint[l, g]);
    }
    matrix[G, V] scaled = exp(log_joint[l] - rep_matrix(largest, V));
    total[l] = log(regime_probability') + sum(largest)
               + ones_row_vector(G) * log(scaled * variant_probability');
  }
  return total;
}

/** A link and each curve's variant, drawn from their conditional posterior. */
tuple(int, array[] int) component_rng(array[] matrix log_joint, data vector regime_probability,
                                      data matrix variant_probability) {
  int index = categorical_logit_rng(
      to_vector(sum_variants(log_joint, regime_probability, variant_probability))) - 1;
  int l = index % size(log_joint) + 1;
  row_vector[cols(log_joint[l])] log_prior
      = log(variant_probability[index %/% size(log_joint) + 1]);
  array[rows(log_joint[l])] int variant;
  for (g in 1:size(variant)) {
    variant[g] = categorical_logit_rng((log_joint[l, g] + log_prior)');
  }
  return (l, variant);
}

/**
 * Each unit's total of its group effects, which are normal(0, sd). Adds their log density and the
 * log Jacobian to the target. A unit is a combination of a curve and cluster levels.
 *
 * @param gradient Derivative of each unit's working response with respect to its effect
 * @param residual Each unit's working response, less its value without the effects
 * @param weight Its precision, times about gradient^2 / mean(gradient^2)
 * Other arguments are those of group_effects_jacobian.
 */
vector sum_effects_jacobian(vector z, vector sd, vector gradient, vector residual,
                            data vector weight, data array[] int level_count,
                            data array[,] int level, data matrix overlap, data matrix crossing) {
  vector[rows(weight)] total = zeros_vector(rows(weight));
  if (rows(sd) == 0) {
    return total;
  }
  real mean_square = mean(square(gradient)) + 1e-100;
  vector[rows(z)] effect = group_effects_jacobian(
      z, sd, inv(mean_square), residual .* gradient ./ (square(gradient) + 0.002 * mean_square),
      weight, level_count, level, overlap, crossing);
  for (c in 1:rows(sd)) {
    jacobian += normal_lpdf(segment(effect, sum(level_count[:c]) - level_count[c] + 1,
                                    level_count[c]) | 0, sd[c]);
    total += effect[level[c]];
  }
  return total;
}
