// The functions of nn/activations.py, with their slopes.
#pragma once

#include "vector.h"

// After NONE, these are in the order of the `Activation` type.
enum class Activation { NONE, RELU, SWISH, GELU, EXACT_GELU, MISH, LEAKY_RELU, RELU6, HARD_SWISH };

struct Activated {
  Vector value, slope;
};

INLINE Activated gated(Vector x, Vector gate, Vector gate_slope) {
  return {x * gate, gate + x * gate_slope};
}

INLINE Activated activate(Activation activation, Vector x) {
  const Vector zero{}, one = splat(1);
  switch (activation) {
    case Activation::RELU:
      return {x < 0 ? zero : x, x > 0 ? one : zero};
    case Activation::SWISH: {
      Vector gate = 1 / (1 + exponential(-x));
      return gated(x, gate, gate * (1 - gate));
    }
    case Activation::GELU: {  // (1 + tanh(z)) / 2 is the sigmoid of 2z.
      Vector square = x * x,
             gate = 1 / (1 + exponential(x * (-1.59576912f - 0.0713548163f * square)));
      return gated(x, gate, gate * (1 - gate) * (1.59576912f + 0.214064449f * square));
    }
    case Activation::EXACT_GELU: {  // Abramowitz and Stegun's 26.2.17, which is within 8e-8.
      Vector density = 0.39894228f * exponential(-0.5f * x * x);
      Vector t = 1 / (1 + 0.2316419f * (x < 0 ? -x : x));
      Vector series = ((1.330274429f * t - 1.821255978f) * t + 1.781477937f) * t - 0.356563782f;
      Vector tail = density * t * (series * t + 0.31938153f);
      return gated(x, x < 0 ? tail : 1 - tail, density);
    }
    case Activation::MISH: {
      Vector power = exponential(x > 20 ? splat(20) : x), numerator = power * (power + 2);
      Vector inverse = 1 / (numerator + 2), slope = 4 * power * (power + 1) * inverse * inverse;
      return gated(x, numerator * inverse, x < 20 ? slope : zero);
    }
    case Activation::LEAKY_RELU:
      return gated(x, x < 0 ? splat(0.1f) : one, zero);
    case Activation::RELU6:
      return {x < 0 ? zero : x > 6 ? splat(6) : x, (x > 0) & (x < 6) ? one : zero};
    case Activation::HARD_SWISH:
      return gated(x,
                   x < -3  ? zero
                   : x > 3 ? one
                           : (x + 3) * (1.f / 6),
                   (x > -3) & (x < 3) ? splat(1.f / 6) : zero);
    default:
      return {x, one};
  }
}
