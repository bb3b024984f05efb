// A reparameterisation of the auxiliary x of auxiliary_sum.stan, whose density may have a steep
// left tail, a narrow mode and a power-law right tail at once.
//
// x = 2 sinh(v(z)), where v is a cubic B-spline whose control points are posterior quantiles, so
// that z is nearly standard normal. The Jacobian is exact, so the points affect only efficiency.

/**
 * Approximate quantiles of v = asinh(x / 2), at normal scores from -5 to 5 in steps of 1/4.
 *
 * @param interpolant, tail_index As in interpolate_log_weight()
 */
vector compute_control_points(data matrix interpolant, data real tail_index) {
  int grid_size = 300;
  vector[grid_size] grid;  // evenly spaced in log(v + 4)
  vector[grid_size] log_mass;
  vector[2] limits = log([1, 68 + 25 / tail_index]');
  for (refinement in 1:3) {  // each narrows the grid to where the mass is not negligible
    grid = limits[1] + (limits[2] - limits[1]) * linspaced_vector(grid_size, 0, 1);
    for (i in 1:grid_size) {
      real v = exp(grid[i]) - 4;
      log_mass[i] = compute_auxiliary_log_density(2 * sinh(v), interpolant, tail_index)
                    + log(cosh(v)) + grid[i];
    }
    log_mass -= max(log_mass);
    limits = [grid[grid_size], grid[1]]';
    for (i in 2:grid_size - 1) {
      if (log_mass[i] > -22) {
        limits = [fmin(limits[1], grid[i - 1]), grid[i + 1]]';
      }
    }
  }
  // The normal score at each cell's upper edge, inverted by linear interpolation.
  vector[grid_size] cumulative_mass = cumulative_sum(softmax(log_mass));
  vector[grid_size] scores = inv_Phi(fmin(fmax(cumulative_mass, 1e-300), 1 - 1e-15));
  vector[41] quantiles;
  int index = 1;
  for (k in 1:41) {
    real score = (k - 21) / 4.0;
    while (scores[index + 1] < score) {
      index += 1;
    }
    real fraction = (score - scores[index]) / (scores[index + 1] - scores[index]);
    quantiles[k] = exp(grid[index] + (fraction + 0.5) * (grid[2] - grid[1])) - 4;
  }
  return quantiles;
}

/**
 * x and dx/dz. Beyond the control points v grows logarithmically, so that a long leapfrog step
 * into the steep left tail does not diverge.
 *
 * @param z The normal score
 * @param points From compute_control_points()
 */
tuple(real, real) transform_score(real z, data vector points) {
  real position = 4 * z + 19;
  int k = floor_to_int(position, 37);
  real s = fmin(fmax(position - k, 0), 1);
  real overshoot = position - k - s;
  real linear = (points[k + 3] - points[k + 1]) / 2;
  real quadratic = (points[k + 3] + points[k + 1]) / 2 - points[k + 2];
  real cubic = (points[k + 4] - points[k + 1]) / 6 - (points[k + 3] - points[k + 2]) / 2;
  real slope = linear + s * (2 * quadratic + 3 * s * cubic);
  real v = points[k + 2] + quadratic / 3 + s * (linear + s * (quadratic + s * cubic))
           + slope * asinh(overshoot);
  return (2 * sinh(v), 8 * cosh(v) * slope * inv_sqrt(1 + square(overshoot)));
}
