/**
 * Map standardised values to group effects, and add the log Jacobian to the target.
 *
 * Each effect is centred and scaled by a normal approximation to its conditional posterior, given
 * the coefficients, the standard deviations and the effects of earlier columns. For a normal
 * outcome in a balanced design that is exact, which equals integrating the effects out.
 * The posterior does not depend on the approximation. Zero weights give plain non-centring.
 *
 * @param z Standardised effects of all levels, column by column
 * @param cluster_sd Standard deviation of each column's effects
 * @param noise_variance Variance of a row's working response at unit weight
 * @param residual Each row's working response minus its linear predictor without group effects
 * @param weight Each row's working weight
 * @param level_count Levels of each column
 * @param level For each column and row, the index into z
 * @param overlap For each level and column, the multiple of that column's variance that its
 *   effects add to the level's mean residual
 * @param crossing For each column and each later column crossed with it, the ratio of their level
 *   counts; otherwise 0. Such a column adds variance only to the mean of this one's effects
 */
vector group_effects_jacobian(vector z, vector cluster_sd, real noise_variance, vector residual,
                              data vector weight, data array[] int level_count,
                              data array[,] int level, data matrix overlap,
                              data matrix crossing) {
  vector[rows(z)] effect;
  vector[rows(z)] score = zeros_vector(rows(z));
  vector[rows(z)] information = zeros_vector(rows(z));
  vector[rows(residual)] remainder = residual;
  int stop = 0;
  for (c in 1:size(level_count)) {
    int start = stop + 1;
    stop += level_count[c];
    for (i in 1:rows(residual)) {
      score[level[c, i]] += weight[i] * remainder[i];
      information[level[c, i]] += weight[i];
    }
    int L = level_count[c];
    vector[L] inflation
        = noise_variance + information[start:stop] .* (overlap[start:stop] * square(cluster_sd));
    vector[L] scale = inv_sqrt(inv_square(cluster_sd[c]) + information[start:stop] ./ inflation);
    vector[L] shifted = z[start:stop] + scale .* score[start:stop] ./ inflation;
    jacobian += sum(log(scale));
    if (sum(crossing[c]) == 0) {
      effect[start:stop] = scale .* shifted;
    } else {
      inflation += information[start:stop] * (crossing[c] * square(cluster_sd));
      vector[L] mean_scale
          = inv_sqrt(inv_square(cluster_sd[c]) + information[start:stop] ./ inflation);
      real shifted_mean = mean(z[start:stop] + mean_scale .* score[start:stop] ./ inflation);
      effect[start:stop] = scale .* (shifted - mean(shifted)) + mean_scale * shifted_mean;
      jacobian += log(mean(mean_scale ./ scale));
    }
    if (c < size(level_count)) {
      remainder -= effect[level[c]];
    }
  }
  return effect;
}
