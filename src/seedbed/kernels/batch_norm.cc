// Batch normalisation of (rows, channels) in training, with the activation that follows it.
//
// Each direction reads its inputs twice: once for the sums over the rows, and once for the result.
// The options are epsilon and the activation's number.

#include <cmath>

#include "activation.h"

namespace {

// Merges a part's mean and sum of squared deviations into those of `count` earlier values (Chan
// et al., 1979). Unlike a sum of squares, this keeps its digits when the mean is large.
INLINE void merge(float* mean, float* squares, float count, Vector part_mean, Vector part_squares,
                  float part_count) {
  float share = part_count / (count + part_count);
  Vector gap = part_mean - load(mean);
  store(mean, load(mean) + gap * share);
  store(squares, load(squares) + part_squares + gap * gap * (count * share));
}

template <int ROWS>
INLINE void merge_rows(float* mean, float* squares, Index count, const float* x, Index channels) {
  for (Index c = 0; c < channels; c += LANES) {
    Vector values[ROWS], own_mean{}, own_squares{};
    UNROLLED for (int i = 0; i < ROWS; ++i) {
      __builtin_prefetch(x + (i + ROWS) * channels + c);
      own_mean += values[i] = load(x + i * channels + c, channels - c);
    }
    own_mean *= 1.f / ROWS;
    UNROLLED for (int i = 0; i < ROWS; ++i) own_squares +=
        (values[i] - own_mean) * (values[i] - own_mean);
    merge(mean + c, squares + c, count, own_mean, own_squares, ROWS);
  }
}

// The normalisation as `x * gain + shift`. Its arrays are padded to whole vectors with zeros.
struct Affine {
  Index padded;
  Scratch mean{padded}, inverse_deviation{padded}, gain{padded}, shift{padded};

  Affine(const Array& scale, const Array& bias, const Array& means, const Array& variances,
         float epsilon)
      : padded(round_up(scale.size, 16)) {
    for (Index c = 0; c < padded; ++c) {
      bool is_real = c < scale.size;
      mean[c] = is_real ? means.floats()[c] : 0;
      inverse_deviation[c] = is_real ? 1 / std::sqrt(variances.floats()[c] + epsilon) : 0;
      gain[c] = is_real ? scale.floats()[c] * inverse_deviation[c] : 0;
      shift[c] = is_real ? bias.floats()[c] - mean[c] * gain[c] : 0;
    }
  }
};

}  // namespace

// (x, scale, bias) -> (y, mean, variance)
KERNEL(batch_norm) {
  const float* x = call.inputs[0].floats();
  float* y = call.outputs[0].floats();
  Index channels = call.inputs[0][-1], rows = call.inputs[0].size / channels;
  Index padded = round_up(channels, 16);
  Blocks blocks(rows, channels);
  Scratch moments(blocks.count * 2 * padded);
  float *mean = moments, *squares = mean + padded;
  blocks.each([=](Index first, Index stop, Index block) {
    float* own = mean + block * 2 * padded;
    clear(own, 2 * padded);
    Index row = first;
    for (; row + 8 <= stop; row += 8)
      merge_rows<8>(own, own + padded, row - first, x + row * channels, channels);
    for (; row < stop; ++row)
      merge_rows<1>(own, own + padded, row - first, x + row * channels, channels);
  });
  for (Index block = 1; block < blocks.count; ++block) {
    Index before = block * blocks.size;
    const float* own = mean + block * 2 * padded;
    for (Index c = 0; c < channels; c += LANES)
      merge(mean + c, squares + c, before, load(own + c), load(own + padded + c),
            smaller(blocks.size, rows - before));
  }
  for (Index c = 0; c < channels; ++c) {
    call.outputs[1].floats()[c] = mean[c];
    call.outputs[2].floats()[c] = squares[c] / rows;
  }

  Affine affine(call.inputs[1], call.inputs[2], call.outputs[1], call.outputs[2], call.options[0]);
  const float *gain = affine.gain, *shift = affine.shift;
  auto activation = Activation(call.option(1));
  blocks.each([=](Index first, Index stop, Index) {
    for (Index start = first * channels; start < stop * channels; start += channels)
      for (Index c = 0; c < channels; c += LANES) {
        Vector normalised = load(x + start + c, channels - c) * load(gain + c) + load(shift + c);
        store(y + start + c, activate(activation, normalised).value, channels - c);
      }
  });
}

// (x, scale, bias, mean, variance, dy) -> the gradients of x, scale and bias
KERNEL(batch_norm_gradient) {
  const float *x = call.inputs[0].floats(), *dy = call.inputs[5].floats();
  float* dx = call.outputs[0].floats();
  Index channels = call.inputs[0][-1], rows = call.inputs[0].size / channels;
  Affine affine(call.inputs[1], call.inputs[2], call.inputs[3], call.inputs[4], call.options[0]);
  const float *gain = affine.gain, *shift = affine.shift, *mean = affine.mean;
  Index padded = affine.padded;
  auto activation = Activation(call.option(1));

  // Calls `work(place, channel, x - mean, the gradient before the activation)` for some rows.
  auto each_vector = [=](Index first, Index stop, const auto& work) {
    for (Index start = first * channels; start < stop * channels; start += channels)
      for (Index c = 0; c < channels; c += LANES) {
        Vector value = load(x + start + c, channels - c);
        Vector slope = activate(activation, value * load(gain + c) + load(shift + c)).slope;
        work(start + c, c, value - load(mean + c), slope * load(dy + start + c, channels - c));
      }
  };

  Blocks blocks(rows, channels);
  Scratch by_block(blocks.count * 2 * padded), totals(2 * padded);
  blocks.each([&](Index first, Index stop, Index block) {
    float *sums = by_block + block * 2 * padded, *products = sums + padded;
    clear(sums, 2 * padded);
    each_vector(first, stop, [=](Index, Index c, Vector centred, Vector gradient) {
      store(sums + c, load(sums + c) + gradient);
      store(products + c, load(products + c) + gradient * centred);
    });
  });
  sum_rows(totals, by_block, blocks.count, 2 * padded, 2 * padded);
  float *offset = totals, *tilt = offset + padded;
  for (Index c = 0; c < channels; ++c) {
    float inverse = affine.inverse_deviation[c];
    call.outputs[1].floats()[c] = tilt[c] * inverse;
    call.outputs[2].floats()[c] = offset[c];
    offset[c] /= rows;
    tilt[c] *= inverse * inverse / rows;
  }
  blocks.each([&](Index first, Index stop, Index) {
    each_vector(first, stop, [=](Index place, Index c, Vector centred, Vector gradient) {
      Vector within = gradient - load(offset + c) - centred * load(tilt + c);
      store(dx + place, within * load(gain + c), channels - c);
    });
  });
}
