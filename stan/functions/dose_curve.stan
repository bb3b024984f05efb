/**
 * Abbott's correction: a background rate of response that does not depend on the dose.
 *
 * @param response Probabilities of an event and of a non-event without a background
 * @param background Background rate of each row
 * @param control 1 for an untreated row, whose `response` is ignored
 * @param falling 1 for a row whose events fall with dose, so that a response is a non-event
 * @return Probabilities of an event and of a non-event
 */
array[] vector add_background(array[] vector response, vector background, data vector control,
                              data vector falling) {
  vector[rows(control)] event = (1 - control) .* response[1] + control .* falling;
  vector[rows(control)] nonevent = (1 - control) .* response[2] + control .* (1 - falling);
  return {event + background .* (1 - falling - event),
          nonevent + background .* (falling - nonevent)};
}

// Partial non-centring of slope ~ normal(slope_mean, slope_sd). The next two functions give the
// offset and multiplier of a parameter: its conditional mean and standard deviation under a
// normal approximation. This removes the funnel for both weak and strong data, and has no effect
// on the posterior. `approximation` has a row (location, scale) for each curve's likelihood of
// its slope, then one for the prior of slope_mean.

/**
 * Offset and multiplier of slope_mean, given slope_sd.
 *
 * @param slope_sd Empty unless slopes are pooled
 */
vector whiten_mean(vector slope_sd, data matrix approximation) {
  if (rows(slope_sd) == 0) {
    return [0, 1]';
  }
  int G = rows(approximation) - 1;
  vector[G + 1] precision = inv(square(approximation[:, 2])
                                + append_row(rep_vector(square(slope_sd[1]), G), 0));
  return [dot_product(precision, approximation[:, 1]) / sum(precision), inv_sqrt(sum(precision))]';
}

/**
 * Offsets and multipliers of the slopes, given slope_mean and slope_sd.
 *
 * @param S Number of slopes
 * @param default_scale The multiplier when slopes are not pooled
 */
array[] vector whiten_slopes(vector slope_mean, vector slope_sd, data matrix approximation,
                             int S, data real default_scale) {
  if (rows(slope_sd) == 0) {
    return {zeros_vector(S), rep_vector(default_scale, S)};
  }
  vector[S] shrinkage = inv(1 + square(slope_sd[1] ./ approximation[1:S, 2]));
  return {approximation[1:S, 1] + shrinkage .* (slope_mean[1] - approximation[1:S, 1]),
          slope_sd[1] * sqrt(shrinkage)};
}
