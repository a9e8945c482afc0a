// Layer normalisation of (rows, channels). Without a bias it is RMSNorm, which does not centre.
// The option is epsilon.

#include <cmath>

#include "vector.h"

namespace {

// Writes a row's normalised values, padded with zeros, and returns the factor that scaled them.
INLINE float normalise(float* to, const float* row, Index channels, bool centres, float epsilon) {
  Vector sum{};
  for (Index c = 0; centres && c < channels; c += LANES) sum += load(row + c, channels - c);
  float mean = sum_of(sum) / channels;
  for (Index c = 0; c < channels; c += LANES) {
    __builtin_prefetch(row + channels + c);
    store(to + c, first_lanes(load(row + c, channels - c) - mean, channels - c));
  }
  float gain = 1 / std::sqrt(dot(to, to, channels) / channels + epsilon);
  for (Index c = 0; c < channels; c += LANES) store(to + c, load(to + c) * gain);
  return gain;
}

}  // namespace

// (x, scale, bias) -> y
KERNEL(layer_norm) {
  const float *x = call.inputs[0].floats(), *scale = call.inputs[1].floats();
  const float* bias = call.inputs[2].floats_if_given();
  float *y = call.outputs[0].floats(), epsilon = call.options[0];
  Index channels = call.inputs[0][-1];
  Blocks(call.inputs[0].size / channels, channels).each([=](Index first, Index stop, Index) {
    Scratch normalised(round_up(channels, LANES));
    for (Index start = first * channels; start < stop * channels; start += channels) {
      normalise(normalised, x + start, channels, bias != nullptr, epsilon);
      for (Index c = 0; c < channels; c += LANES) {
        Vector shift = bias ? load(bias + c, channels - c) : Vector{};
        store(y + start + c, load(normalised + c) * load(scale + c, channels - c) + shift,
              channels - c);
      }
    }
  });
}

// (x, scale, dy) -> the gradients of x, scale and bias
KERNEL(layer_norm_gradient) {
  const float *x = call.inputs[0].floats(), *scale = call.inputs[1].floats();
  const float* dy = call.inputs[2].floats();
  float *dx = call.outputs[0].floats(), epsilon = call.options[0];
  bool centres = call.outputs[2].size > 0;
  Index channels = call.inputs[0][-1], padded = round_up(channels, 16);
  Blocks blocks(call.inputs[0].size / channels, channels);
  Scratch by_block(blocks.count * 2 * padded);
  blocks.each([=, sums = +by_block](Index first, Index stop, Index block) {
    float *d_scale = sums + block * 2 * padded, *d_bias = d_scale + padded;
    clear(d_scale, 2 * padded);
    Scratch normalised(padded);
    for (Index start = first * channels; start < stop * channels; start += channels) {
      float gain = normalise(normalised, x + start, channels, centres, epsilon);
      Vector sum{}, products{};
      for (Index c = 0; c < channels; c += LANES) {
        Vector gradient = load(dy + start + c, channels - c), value = load(normalised + c);
        store(d_scale + c, load(d_scale + c) + gradient * value);
        store(d_bias + c, load(d_bias + c) + gradient);
        gradient *= load(scale + c, channels - c);
        sum += gradient;
        products += gradient * value;
      }
      float offset = centres ? sum_of(sum) / channels : 0, tilt = sum_of(products) / channels;
      for (Index c = 0; c < channels; c += LANES) {
        Vector gradient = load(dy + start + c, channels - c) * load(scale + c, channels - c);
        store(dx + start + c, (gradient - offset - load(normalised + c) * tilt) * gain,
              channels - c);
      }
    }
  });
  sum_rows(call.outputs[1].floats(), by_block, blocks.count, channels, 2 * padded);
  if (centres)
    sum_rows(call.outputs[2].floats(), by_block + padded, blocks.count, channels, 2 * padded);
}
