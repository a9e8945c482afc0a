// The parts of a ranking model's step that are many small pieces of work.

#include <vector>

#include "vector.h"

namespace {

// The lower triangle of the products of (batch, vectors, width). The options say whether it
// includes the diagonal, and whether it is stored as a whole matrix with zeros above.
struct Triangle {
  Index vectors, width, diagonal;
  bool is_full;

  explicit Triangle(const Call& call)
      : vectors(call.inputs[0][1]),
        width(call.inputs[0][2]),
        diagonal(call.option(0)),
        is_full(call.option(1)) {}

  Index start_of(Index row) const {
    return is_full ? row * vectors : row * (row - 1) / 2 + row * diagonal;
  }
};

}  // namespace

// (x) -> the products
KERNEL(pair_products) {
  const Triangle t(call);
  Index size = call.outputs[0][1], padded = round_up(t.vectors, LANES);
  Blocks(call.inputs[0][0], size).each([&](Index first, Index stop, Index) {
    Scratch transposed(t.width * padded), products(size + padded);
    clear(transposed, t.width * padded);
    for (Index example = first; example < stop; ++example) {
      const float* x = call.inputs[0].floats() + example * t.vectors * t.width;
      for (Index i = 0; i < t.vectors; ++i)
        for (Index k = 0; k < t.width; ++k) transposed[k * padded + i] = x[i * t.width + k];
      if (t.is_full) clear(products, size);
      // A row's last vector spills zeros into the next row, which is written after it.
      for (Index i = 0; i < t.vectors; ++i)
        for (Index j = 0; j < i + t.diagonal; j += LANES) {
          Vector sum{};
          for (Index k = 0; k < t.width; ++k)
            sum += x[i * t.width + k] * load(transposed + k * padded + j);
          store(products + t.start_of(i) + j, first_lanes(sum, i + t.diagonal - j));
        }
      std::memcpy(call.outputs[0].floats() + example * size, products, size * sizeof(float));
    }
  });
}

// (x, the products' gradient) -> dx
KERNEL(pair_products_gradient) {
  const Triangle t(call);
  Index size = call.inputs[1][1];
  Blocks(call.inputs[0][0], size).each([&](Index first, Index stop, Index) {
    Scratch sums(t.vectors * LANES), values(t.vectors * LANES);
    for (Index example = first; example < stop; ++example)
      for (Index k = 0; k < t.width; k += LANES) {
        Index start = example * t.vectors * t.width + k, count = t.width - k;
        for (Index i = 0; i < t.vectors; ++i) {
          const float* gradient = call.inputs[1].floats() + example * size + t.start_of(i);
          Vector own = load(call.inputs[0].floats() + start + i * t.width, count);
          Vector sum = t.diagonal ? 2 * gradient[i] * own : Vector{};
          for (Index j = 0; j < i; ++j) {
            sum += gradient[j] * load(values + j * LANES);
            store(sums + j * LANES, load(sums + j * LANES) + gradient[j] * own);
          }
          store(values + i * LANES, own);
          store(sums + i * LANES, sum);
        }
        for (Index i = 0; i < t.vectors; ++i)
          store(call.outputs[0].floats() + start + i * t.width, load(sums + i * LANES), count);
      }
  });
}

// (ids, values) -> (ids, values), with the values of an id summed where it first occurs. Its other
// places get zeros, and the id that the option gives.
KERNEL(sum_by_id) {
  const int32_t* ids = call.inputs[0].integers();
  Index count = call.inputs[0].size, width = call.inputs[1][1];
  float* sums = call.outputs[1].floats();
  std::memcpy(sums, call.inputs[1].floats(), count * width * sizeof(float));
  int bits = 1;
  while (Index(1) << bits < 4 * count) ++bits;
  std::vector<int32_t> firsts(Index(1) << bits, -1);  // A hash table with linear probing.
  auto home = [=](Index i) {
    return uint64_t(uint32_t(ids[i])) * 0x9E3779B97F4A7C15u >> (64 - bits);
  };
  for (Index i = 0; i < count; ++i) {
    __builtin_prefetch(&firsts[home(smaller(i + 16, count - 1))]);
    uint64_t slot = home(i);
    while (firsts[slot] >= 0 && ids[firsts[slot]] != ids[i])
      slot = (slot + 1) & (firsts.size() - 1);
    bool is_first = firsts[slot] < 0;
    call.outputs[0].integers()[i] = is_first ? ids[i] : call.option(0);
    if (is_first) {
      firsts[slot] = i;
    } else {
      add(sums + firsts[slot] * width, sums + i * width, width);
      clear(sums + i * width, width);
    }
  }
}
