// The 3 x 3 convolution of nn/ops/winograd.py, on (batch, height, width, channels).
//
// A group of tiles is transformed at a time, so that it stays in the cache. The options are the
// side of an output tile and the number of tiles in a group. The last three outputs are room for
// the transformed kernel, input tiles and output tiles, each with a row per point.

#include "matmul.h"
#include "vector.h"

namespace {

template <int ROWS, int COLUMNS>
struct Transform {
  float values[ROWS][COLUMNS] = {};

  constexpr Transform<COLUMNS, ROWS> transposed() const {
    Transform<COLUMNS, ROWS> result;
    for (int i = 0; i < ROWS; ++i)
      for (int j = 0; j < COLUMNS; ++j) result.values[j][i] = values[i][j];
    return result;
  }
};

// The last point is infinity, and the smaller tile takes the first three of these.
constexpr float POINTS[] = {0, 1, -1, 0.5, -2};

// Evaluates polynomials of TERMS coefficients at the points.
template <int SIZE, int TERMS>
constexpr auto evaluation() {
  Transform<SIZE, TERMS> result;
  for (int i = 0; i < SIZE - 1; ++i)
    for (int j = 0; j < TERMS; ++j)
      result.values[i][j] = j ? result.values[i][j - 1] * POINTS[i] : 1;
  result.values[SIZE - 1][TERMS - 1] = 1;
  return result;
}

// Each row has the coefficients of the monic polynomial that is zero at all the other points.
template <int SIZE>
constexpr auto interpolation() {
  Transform<SIZE, SIZE> result;
  for (int i = 0; i < SIZE; ++i) {
    float* terms = result.values[i];
    terms[0] = 1;
    for (int root = 0; root < SIZE - 1; ++root)
      for (int j = SIZE - 1; root != i && j >= 0; --j)
        terms[j] = (j ? terms[j - 1] : 0) - POINTS[root] * terms[j];
  }
  return result;
}

// The kernel takes the divisors of those polynomials, since it is transformed least often.
template <int SIZE>
constexpr auto scaled_evaluation() {
  auto result = evaluation<SIZE, 3>();
  for (int i = 0; i < SIZE - 1; ++i)
    for (int other = 0; other < SIZE - 1; ++other)
      for (int j = 0; other != i && j < 3; ++j) result.values[i][j] /= POINTS[i] - POINTS[other];
  return result;
}

template <int ROWS, int COLUMNS>
INLINE Vector combine(const Transform<ROWS, COLUMNS>& t, int row, const Vector (&x)[COLUMNS]) {
  Vector sum = -Vector{};  // The compiler can drop an addition of -0, but not of 0.
  UNROLLED for (int j = 0; j < COLUMNS; ++j) if (t.values[row][j] != 0) sum +=
      t.values[row][j] * x[j];
  return sum;
}

// Applies a transform along both axes of a square of pixels, given as pointers to their channels.
template <int ROWS, int COLUMNS>
INLINE void apply(const Transform<ROWS, COLUMNS>& t, float* const* from, float* const* to,
                  Index channels) {
  for (Index c = 0; c < channels; c += LANES) {
    Vector half[ROWS][COLUMNS];
    for (int j = 0; j < COLUMNS; ++j) {
      Vector column[COLUMNS];
      UNROLLED for (int i = 0; i < COLUMNS; ++i) column[i] =
          load(from[i * COLUMNS + j] + c, channels - c);
      UNROLLED for (int i = 0; i < ROWS; ++i) half[i][j] = combine(t, i, column);
    }
    for (int i = 0; i < ROWS; ++i)
      UNROLLED for (int j = 0; j < ROWS; ++j)
          store(to[i * ROWS + j] + c, combine(t, j, half[i]), channels - c);
  }
}

template <int SIDE>
struct Winograd {
  static constexpr int SIZE = SIDE + 2, AREA = SIZE * SIZE;
  static constexpr auto INPUT = interpolation<SIZE>();
  static constexpr auto TAPS = scaled_evaluation<SIZE>();
  static constexpr auto TAPS_GRADIENT = TAPS.transposed();
  static constexpr auto OUTPUT_GRADIENT = evaluation<SIZE, SIDE>();
  static constexpr auto OUTPUT = OUTPUT_GRADIENT.transposed();

  Array x, kernel, y, kernel_room, x_room, y_room;
  Index group, down = divide_up(x[1], SIDE), across = divide_up(x[2], SIDE);
  Index tiles = x[0] * down * across;

  Winograd(const Call& call, Array x, Array kernel, Array y)
      : x(x),
        kernel(kernel),
        y(y),
        kernel_room(call.outputs[1]),
        x_room(call.outputs[2]),
        y_room(call.outputs[3]),
        group(call.option(1)) {}

  static Matrix at_point(const Array& room, Index point, Index width) {
    return {room.floats() + point * room[1], width};
  }

  // Calls `work(pixels, points)` for each tile of a group, with the places of a square of `side`
  // pixels and of its transform. Pixels outside the image are in a spare row that starts as zeros.
  template <typename Work>
  void each_tile(const Array& image, const Array& room, Index first_tile, Index count, int side,
                 const Work& work) const {
    Index channels = image[3], margin = (side - SIDE) / 2;
    Blocks(count, AREA * channels).each([&](Index first, Index stop, Index) {
      Scratch outside(channels);
      clear(outside, channels);
      for (Index n = first; n < stop; ++n) {
        Index tile = first_tile + n, example = tile / (down * across);
        Index top = tile / across % down * SIDE - margin, left = tile % across * SIDE - margin;
        float *pixels[AREA], *points[AREA];
        for (Index i = 0, row = top; row < top + side; ++row)
          for (Index column = left; column < left + side; ++column) {
            bool is_inside = row >= 0 && row < image[1] && column >= 0 && column < image[2];
            Index pixel = (example * image[1] + row) * image[2] + column;
            pixels[i++] = is_inside ? image.floats() + pixel * channels : outside;
          }
        for (int i = 0; i < AREA; ++i) points[i] = at_point(room, i, channels).at(n, 0);
        work(pixels, points);
      }
    });
  }

  // Calls `work(taps, points, count)` for runs of the kernel's matrices and of their transform.
  template <typename Work>
  void each_run(bool is_flipped, const Work& work) const {
    Index size = kernel.size / 9;
    Blocks(divide_up(size, LANES), AREA * LANES).each([&](Index first, Index stop, Index) {
      float *taps[9], *points[AREA];
      for (int i = 0; i < 9; ++i)
        taps[is_flipped ? 8 - i : i] = kernel.floats() + i * size + first * LANES;
      for (int i = 0; i < AREA; ++i) points[i] = at_point(kernel_room, i, 0).data + first * LANES;
      work(taps, points, smaller(stop * LANES, size) - first * LANES);
    });
  }

  void transform_input(Index first, Index count) const {
    each_tile(x, x_room, first, count, SIZE,
              [&](float** pixels, float** points) { apply(INPUT, pixels, points, x[3]); });
  }

  // The input's gradient is the convolution of the output's with the flipped, transposed kernel.
  void convolve(bool is_backward) const {
    each_run(is_backward,
             [](float** taps, float** points, Index count) { apply(TAPS, taps, points, count); });
    for (Index first = 0; first < tiles; first += group) {
      Index count = smaller(group, tiles - first);
      transform_input(first, count);
      parallel_for(AREA, [&](Index point) {
        Matrix weights = at_point(kernel_room, point, kernel[3]);
        multiply({at_point(y_room, point, y[3]), at_point(x_room, point, x[3]),
                  is_backward ? weights.transposed() : weights, count, x[3], y[3]});
      });
      each_tile(y, y_room, first, count, SIDE,
                [&](float** pixels, float** points) { apply(OUTPUT, points, pixels, y[3]); });
    }
  }

  void kernel_gradient() const {
    for (Index first = 0; first < tiles; first += group) {
      Index count = smaller(group, tiles - first);
      transform_input(first, count);
      each_tile(y, y_room, first, count, SIDE, [&](float** pixels, float** points) {
        apply(OUTPUT_GRADIENT, pixels, points, y[3]);
      });
      parallel_for(AREA, [&](Index point) {
        multiply({at_point(kernel_room, point, y[3]), at_point(x_room, point, x[3]).transposed(),
                  at_point(y_room, point, y[3]), x[3], count, y[3], first > 0});
      });
    }
    each_run(false, [](float** taps, float** points, Index count) {
      apply(TAPS_GRADIENT, points, taps, count);
    });
  }
};

template <typename Work>
void with_tiles(const Call& call, Array x, Array kernel, Array y, const Work& work) {
  call.option(0) == 4 ? work(Winograd<4>(call, x, kernel, y))
                      : work(Winograd<2>(call, x, kernel, y));
}

}  // namespace

// (x, kernel) -> y
KERNEL(winograd) {
  with_tiles(call, call.inputs[0], call.inputs[1], call.outputs[0],
             [](const auto& tiles) { tiles.convolve(false); });
}

// (kernel, dy) -> dx
KERNEL(winograd_input_gradient) {
  with_tiles(call, call.inputs[1], call.inputs[0], call.outputs[0],
             [](const auto& tiles) { tiles.convolve(true); });
}

// (x, dy) -> the kernel's gradient
KERNEL(winograd_kernel_gradient) {
  with_tiles(call, call.inputs[0], call.outputs[0], call.inputs[1],
             [](const auto& tiles) { tiles.kernel_gradient(); });
}
