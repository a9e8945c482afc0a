// The softmax of one row of scores, and its gradient.
#pragma once

#include <cmath>

#include "vector.h"

// A NaN is passed over here. It still reaches every sum of exponentials.
inline float peak_of(const float* scores, Index count) {
  Vector peaks = splat(-INFINITY);
  for (Index i = 0; i < count; i += LANES) {
    Vector values = first_lanes(load(scores + i, count - i), count - i, -INFINITY);
    peaks = values > peaks ? values : peaks;
  }
  float peak = peaks[0];
  UNROLLED for (int lane = 1; lane < LANES; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;
  return peak;
}

// Replaces the scores by the softmax of `scale` times them, and returns the log of its denominator.
inline float softmax(float* scores, Index count, float scale) {
  float peak = peak_of(scores, count);
  Vector totals{};
  for (Index i = 0; i < count; i += LANES) {
    Vector weights =
        first_lanes(exponential((load(scores + i, count - i) - peak) * scale), count - i);
    store(scores + i, weights, count - i);
    totals += weights;
  }
  float total = sum_of(totals), inverse = 1 / total;
  for (Index i = 0; i < count; i += LANES)
    store(scores + i, load(scores + i, count - i) * inverse, count - i);
  return peak * scale + std::log(total);
}

// Replaces the gradient of the weights by that of the scores. `mean` is the weighted mean of the
// gradient over the whole softmax.
inline void softmax_gradient(float* gradient, const float* weights, Index count, float scale,
                             float mean) {
  for (Index i = 0; i < count; i += LANES) {
    Vector own = load(gradient + i, count - i) - mean;
    store(gradient + i, own * load(weights + i, count - i) * scale, count - i);
  }
}
