// Convolution of (batch, frames, height, width, channels) as matmuls on patches.
//
// The patches of a few lines of the output are copied at a time, so that they stay in the cache.
// The options are the three strides and then the three paddings before the input. The last output
// is the room for the patches, of the shape (lines, width, values).

#include "matmul.h"
#include "vector.h"

namespace {

struct Convolution {
  Array x, kernel, y, room;
  Index strides[3], pads[3];
  Index width = y[3], outputs = y[4], channels = x[4], values = room[2], run = kernel[2] * channels;

  Convolution(const Call& call, Array x, Array kernel, Array y)
      : x(x),
        kernel(kernel),
        y(y),
        room(call.outputs[1]),
        strides{call.option(0), call.option(1), call.option(2)},
        pads{call.option(3), call.option(4), call.option(5)} {}

  Matrix patches() const { return {room.floats(), values}; }
  Matrix weights() const { return {kernel.floats(), outputs}; }
  Matrix output_from(Index line) const { return {y.floats() + line * width * outputs, outputs}; }

  // Calls `work(first_line, lines)` for groups of lines whose patches fit in the room.
  template <typename Work>
  void in_groups(const Work& work) const {
    Index lines = y[0] * y[1] * y[2];
    for (Index first = 0; first < lines; first += room[0])
      work(first, smaller(room[0], lines - first));
  }

  // Calls `visit(patch, pixels, skipped, count)` for one row of the kernel at each position of a
  // line. Of that row's values in the patch, `count` after the first `skipped` are not padding.
  template <typename Visit>
  void along(Index line, Index kernel_row, float* patch, const Visit& visit) const {
    Index frame = line / y[2] % y[1] * strides[0] + kernel_row / kernel[1] - pads[0];
    Index row = line % y[2] * strides[1] + kernel_row % kernel[1] - pads[1];
    bool is_inside = frame >= 0 && frame < x[1] && row >= 0 && row < x[2];
    Index length = is_inside ? x[3] * channels : 0;
    float* pixels = x.floats() + ((line / (y[1] * y[2]) * x[1] + frame) * x[2] + row) * length;
    for (Index column = 0; column < width; ++column) {
      Index start = (column * strides[2] - pads[2]) * channels;
      Index skipped = smaller(larger(-start, 0), run);
      Index count = larger(smaller(run, length - start) - skipped, 0);
      visit(patch + column * values + kernel_row * run, pixels + start + skipped, skipped, count);
    }
  }

  void gather(Index first_line, Index lines) const {
    Blocks(lines, width * values).each([&](Index first, Index stop, Index) {
      for (Index line = first; line < stop; ++line)
        for (Index row = 0; row < kernel[0] * kernel[1]; ++row)
          along(first_line + line, row, patches().at(line * width, 0),
                [&](float* patch, float* pixels, Index skipped, Index count) {
                  if (count < run) clear(patch, run);
                  copy(patch + skipped, pixels, count);
                });
    });
  }

  // Adds the patches back onto `x`. For one row of the kernel, no two lines meet the same pixels.
  void scatter(Index first_line, Index lines) const {
    for (Index row = 0; row < kernel[0] * kernel[1]; ++row)
      Blocks(lines, width * run).each([&](Index first, Index stop, Index) {
        for (Index line = first; line < stop; ++line)
          along(first_line + line, row, patches().at(line * width, 0),
                [](float* patch, float* pixels, Index skipped, Index count) {
                  add(pixels, patch + skipped, count);
                });
      });
  }
};

}  // namespace

// (x, kernel) -> y
KERNEL(convolve) {
  Convolution c(call, call.inputs[0], call.inputs[1], call.outputs[0]);
  c.in_groups([&](Index first, Index lines) {
    c.gather(first, lines);
    multiply(
        {c.output_from(first), c.patches(), c.weights(), lines * c.width, c.values, c.outputs});
  });
}

// (kernel, dy) -> dx
KERNEL(convolve_input_gradient) {
  Convolution c(call, call.outputs[0], call.inputs[0], call.inputs[1]);
  Blocks(c.x.size, 1).each([&](Index first, Index stop, Index) {
    clear(c.x.floats() + first, stop - first);
  });
  c.in_groups([&](Index first, Index lines) {
    multiply({c.patches(), c.output_from(first), c.weights().transposed(), lines * c.width,
              c.outputs, c.values});
    c.scatter(first, lines);
  });
}

// (x, dy) -> the kernel's gradient
KERNEL(convolve_kernel_gradient) {
  Convolution c(call, call.inputs[0], call.outputs[0], call.inputs[1]);
  c.in_groups([&](Index first, Index lines) {
    c.gather(first, lines);
    multiply({c.weights(), c.patches().transposed(), c.output_from(first), c.values,
              lines * c.width, c.outputs, first > 0});
  });
}
