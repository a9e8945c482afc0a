// Depthwise convolution of (batch, height, width, channels), with kernels of up to 7 x 7.
//
// A task copies a band of rows for 16 channels, with its padding, so that the sums need no bounds
// checks and read only the cache. The options are the stride and the two paddings before the input.

#include "vector.h"

namespace {

constexpr Index CHANNELS = 16, BAND_ROWS = 16;
constexpr int MAX_WINDOW = 7, PIXELS = 5;

// A rectangle of an image whose pixels are `spread` apart, with zeros between and around them.
struct Band {
  Index rows, width;
  Scratch values{rows * width * CHANNELS};

  const float* at(Index row, Index column) const {
    return values + (row * width + column) * CHANNELS;
  }

  void fill(const Array& image, Index example, Index channel, Index top, Index left, Index spread) {
    Index channels = image[3], count = smaller(CHANNELS, channels - channel);
    clear(values, rows * width * CHANNELS);
    Index first_column = divide_up(larger(left, 0), spread);
    Index stop_column = smaller(image[2], divide_up(left + width, spread));
    Index stop_row = smaller(image[1], divide_up(top + rows, spread));
    for (Index row = divide_up(larger(top, 0), spread); row < stop_row; ++row) {
      const float* from =
          image.floats() + (example * image[1] + row) * image[2] * channels + channel;
      float* to = values + ((row * spread - top) * width - left) * CHANNELS;
      for (Index column = first_column; column < stop_column; ++column) {
        __builtin_prefetch(from + (column + image[2]) * channels);
        copy(to + column * spread * CHANNELS, from + column * channels, count);
      }
    }
  }
};

// Sets `y` to the correlation of `kernel` with `x`, whose pixels are `spread` apart.
void correlate(Array x, Array kernel, Array y, Index stride, Index spread, Index top, Index left,
               bool is_flipped) {
  constexpr int VECTORS = CHANNELS / LANES;
  Index channels = x[3], groups = divide_up(channels, CHANNELS), bands = divide_up(y[1], BAND_ROWS);
  Index height = kernel[0], width = kernel[1], area = height * width;
  Blocks(y[0] * bands * groups, BAND_ROWS * y[2] * CHANNELS)
      .each([&](Index first, Index stop, Index) {
        Band band{(smaller(BAND_ROWS, y[1]) - 1) * stride + height,
                  (round_up(y[2], PIXELS) - 1) * stride + width};
        for (Index task = first; task < stop; ++task) {
          Index channel = task % groups * CHANNELS, count = smaller(CHANNELS, channels - channel);
          Index first_row = task / groups % bands * BAND_ROWS, example = task / (groups * bands);
          band.fill(x, example, channel, first_row * stride - top, -left, spread);
          float taps[MAX_WINDOW * MAX_WINDOW][CHANNELS] = {};
          for (Index tap = 0; tap < area; ++tap)
            copy(taps[is_flipped ? area - 1 - tap : tap],
                 kernel.floats() + tap * channels + channel, count);
          for (Index row = 0; row < smaller(BAND_ROWS, y[1] - first_row); ++row)
            for (Index column = 0; column < y[2]; column += PIXELS) {
              float* to = y.floats() +
                          ((example * y[1] + first_row + row) * y[2] + column) * channels + channel;
              Vector sums[PIXELS][VECTORS];
              UNROLLED for (int n = 0; n < PIXELS; ++n) {
                __builtin_prefetch(to + (y[2] + n) * channels, 1);
                UNROLLED for (int v = 0; v < VECTORS; ++v) sums[n][v] = Vector{};
              }
              for (Index i = 0; i < height; ++i)
                for (Index j = 0; j < width; ++j) {
                  const float* from = band.at(row * stride + i, column * stride + j);
                  UNROLLED for (int v = 0; v < VECTORS; ++v) {
                    Vector tap = load(taps[i * width + j] + v * LANES);
                    UNROLLED for (int n = 0; n < PIXELS; ++n) sums[n][v] +=
                        tap * load(from + n * stride * CHANNELS + v * LANES);
                  }
                }
              UNROLLED for (int n = 0; n < PIXELS; ++n)
                  UNROLLED for (int v = 0; v < VECTORS;
                                ++v) if (column + n < y[2] && v * LANES < count)
                      store(to + n * channels + v * LANES, sums[n][v], count - v * LANES);
            }
        }
      });
}

// Adds to one row of the kernel's gradient the products of a band of `x` with one of `dy`.
template <int WIDTH = MAX_WINDOW>
void add_products(float* sums, const Band& x, const Band& dy, Index kernel_row, Index width,
                  Index stride, Index rows) {
  if constexpr (WIDTH > 1)
    if (width < WIDTH) return add_products<WIDTH - 1>(sums, x, dy, kernel_row, width, stride, rows);
  constexpr int VECTORS = CHANNELS / LANES;
  Vector totals[WIDTH * VECTORS];
  UNROLLED for (int n = 0; n < WIDTH * VECTORS; ++n) totals[n] = Vector{};
  for (Index row = 0; row < rows; ++row)
    for (Index column = 0; column < dy.width; ++column) {
      const float* from = x.at(row * stride + kernel_row, column * stride);
      UNROLLED for (int v = 0; v < VECTORS; ++v) {
        Vector gradient = load(dy.at(row, column) + v * LANES);
        UNROLLED for (int n = v; n < WIDTH * VECTORS; n += VECTORS) totals[n] +=
            gradient * load(from + n * LANES);
      }
    }
  UNROLLED for (int n = 0; n < WIDTH * VECTORS; ++n)
      store(sums + n * LANES, load(sums + n * LANES) + totals[n]);
}

}  // namespace

// (x, kernel) -> y
KERNEL(depthwise) {
  correlate(call.inputs[0], call.inputs[1], call.outputs[0], call.option(0), 1, call.option(1),
            call.option(2), false);
}

// (kernel, dy) -> dx
KERNEL(depthwise_input_gradient) {
  const Array& kernel = call.inputs[0];
  correlate(call.inputs[1], kernel, call.outputs[0], 1, call.option(0),
            kernel[0] - 1 - call.option(1), kernel[1] - 1 - call.option(2), true);
}

// (x, dy) -> the kernel's gradient
KERNEL(depthwise_kernel_gradient) {
  const Array &x = call.inputs[0], &dy = call.inputs[1], &kernel = call.outputs[0];
  Index stride = call.option(0), channels = x[3], groups = divide_up(channels, CHANNELS);
  Index height = kernel[0], width = kernel[1], shares = smaller(x[0], 16);
  Scratch by_share(shares * kernel.size);
  parallel_for(shares * groups, [&](Index task) {
    Index channel = task % groups * CHANNELS, share = task / groups;
    Band gradients{smaller(BAND_ROWS, dy[1]), dy[2]};
    Band inputs{(gradients.rows - 1) * stride + height, (dy[2] - 1) * stride + width};
    float sums[MAX_WINDOW * MAX_WINDOW][CHANNELS] = {};
    for (Index example = share; example < x[0]; example += shares)
      for (Index row = 0; row < dy[1]; row += BAND_ROWS) {
        inputs.fill(x, example, channel, row * stride - call.option(1), -call.option(2), 1);
        gradients.fill(dy, example, channel, row, 0, 1);
        for (Index i = 0; i < height; ++i)
          add_products(sums[i * width], inputs, gradients, i, width, stride,
                       smaller(BAND_ROWS, dy[1] - row));
      }
    for (Index tap = 0; tap < height * width; ++tap)
      copy(by_share + share * kernel.size + tap * channels + channel, sums[tap],
           smaller(CHANNELS, channels - channel));
  });
  sum_rows(kernel.floats(), by_share, shares, kernel.size, kernel.size);
}
