// Matrix products with either operand transposed, in the blocks of Goto and van de Geijn (2008).
//
// A block of the right operand is packed to stay in the L2 cache. Six rows of the left one stay in
// L1 while that block streams past them, and a tile of the result stays in registers.

#include "matmul.h"

#include "vector.h"

namespace {

constexpr int TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, PANEL = TILE_VECTORS * LANES;
constexpr Index MAX_DEPTH = 384, BLOCK_FLOATS = 1 << 16, STRIP_ROWS = 8 * TILE_ROWS;
constexpr Index MULTIPLICATIONS_PER_TASK = 1 << 20;

// Packing moves eight floats at a time on every processor.
using Eight = float __attribute__((vector_size(32)));
using EightIntegers = int32_t __attribute__((vector_size(32)));

INLINE Eight load_eight(const float* from, Index count) {
  if (__builtin_expect(count < 8, 0)) {
    EightIntegers lanes{0, 1, 2, 3, 4, 5, 6, 7};
    return __builtin_ia32_maskloadps256((const Eight*)from, lanes < int32_t(count));
  }
  Eight x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, EightIntegers{__VA_ARGS__})
#endif

INLINE void transpose(Eight (&x)[8]) {
  Eight pairs[8], fours[8];
  UNROLLED for (int i = 0; i < 8; i += 2) {
    pairs[i] = SHUFFLE(x[i], x[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = SHUFFLE(x[i], x[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  UNROLLED for (int i = 0; i < 8; i += 2) {
    int first = i / 4 * 4 + i % 4 / 2;
    fours[i] = SHUFFLE(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = SHUFFLE(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  UNROLLED for (int i = 0; i < 4; ++i) {
    x[i] = SHUFFLE(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    x[i + 4] = SHUFFLE(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

// Copies a block into panels of `depth` x PANEL, with zeros up to the next whole vector.
void pack_right(float* panels, Matrix right, Index depth, Index columns) {
  if (!right.is_transposed) {
    // Eight rows at a time make runs in the panels, and are few enough for the prefetcher.
    for (Index first = 0; first < depth; first += 8)
      for (Index j = 0; j < columns; j += PANEL)
        for (Index k = first; k < smaller(first + 8, depth); ++k) {
          const float* from = right.data + k * right.stride + j;
          __builtin_prefetch(from + 8 * right.stride);
          UNROLLED for (int v = 0; v < PANEL; v += LANES) if (j + v < columns)
              store(panels + j * depth + k * PANEL + v, load(from + v, columns - j - v));
        }
    return;
  }
  for (Index j = 0; j < round_up(columns, LANES); j += 8) {
    float* to = panels + j / PANEL * PANEL * depth + j % PANEL;
    for (Index k = 0; k < depth; k += 8) {
      Eight square[8];
      UNROLLED for (int i = 0; i < 8; ++i) {
        const float* from = right.data + (j + i) * right.stride + k;
        square[i] = j + i < columns ? load_eight(from, depth - k) : Eight{};
        if (k % 16 == 0) __builtin_prefetch(from + 8 * right.stride);
      }
      transpose(square);
      UNROLLED for (int i = 0; i < 8; ++i) if (k + i < depth)
          std::memcpy(to + (k + i) * PANEL, &square[i], sizeof(Eight));
    }
  }
}

// Copies a strip of a transposed left operand into panels of `depth` x 8, each with a tile's rows.
void pack_left(float* panels, Matrix left, Index rows, Index depth) {
  for (Index k = 0; k < depth; ++k) {
    const float* from = left.data + k * left.stride;
    UNROLLED for (int i = 0; i <= STRIP_ROWS; i += 16)
        __builtin_prefetch(from + 12 * left.stride + i);
    for (Index i = 0; i < rows; i += TILE_ROWS) {
      Eight values = load_eight(from + i, rows - i);
      std::memcpy(panels + (i / TILE_ROWS * depth + k) * 8, &values, sizeof values);
    }
  }
}

// The rows of the left operand for one tile. A tile past the last row repeats that row.
struct TileRows {
  const float* starts[TILE_ROWS];
  Index step;
};

// Computes the tile in the top left corner of `p`, whose right operand is one packed panel.
template <int VECTORS>
INLINE void multiply_tile(const Product& p, const TileRows& left, const float* panel, Index row,
                          Index column) {
  Index rows = p.rows - row, columns = p.columns - column;
  float* corner = p.result.data + row * p.result.stride + column;
  Vector sums[TILE_ROWS][VECTORS];
  UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
    UNROLLED for (int v = 0; v < VECTORS; ++v) sums[i][v] = Vector{};
    UNROLLED for (int j = 0; j <= VECTORS * LANES; j += 16)
        __builtin_prefetch(corner + i * p.result.stride + j, 1);
  }
  const float* end = panel + p.depth * PANEL;
  _Pragma("GCC unroll 4") for (Index offset = 0; panel != end;
                               panel += PANEL, offset += left.step) {
    Vector right[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; ++v) right[v] = load(panel + v * LANES);
    UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
      Vector value = splat(left.starts[i][offset]);
      UNROLLED for (int v = 0; v < VECTORS; ++v) sums[i][v] += value * right[v];
    }
  }
  UNROLLED for (int v = 0; v < VECTORS; ++v) {
    Index count = columns - v * LANES;
    Vector bias = p.bias ? load(p.bias + column + v * LANES, count) : Vector{};
    UNROLLED for (int i = 0; i < TILE_ROWS; ++i) {
      if (i >= rows) break;
      float* to = corner + i * p.result.stride + v * LANES;
      store(to, sums[i][v] + (p.accumulates ? load(to, count) : bias), count);
    }
  }
}

template <int VECTORS = TILE_VECTORS>
__attribute__((noinline)) void multiply_tile_row(const Product p, const TileRows left,
                                                 const float* panels, Index row, Index column) {
  for (; p.columns - column > (VECTORS - 1) * LANES; column += PANEL)
    multiply_tile<VECTORS>(p, left, panels + column * p.depth, row, column);
  if constexpr (VECTORS > 1)
    if (column < p.columns) multiply_tile_row<VECTORS - 1>(p, left, panels, row, column);
}

// Computes a product whose right operand fits in a packed block.
void multiply_block(const Product& p) {
  thread_local Scratch right_panels(BLOCK_FLOATS), left_panels(MAX_DEPTH * 8 * 8);
  pack_right(right_panels, p.right, p.depth, p.columns);
  for (Index row = 0; row < p.rows; row += TILE_ROWS) {
    TileRows left;
    if (p.left.is_transposed) {
      if (row % STRIP_ROWS == 0)
        pack_left(left_panels, p.left.from(row, 0), smaller(STRIP_ROWS, p.rows - row), p.depth);
      float* panel = left_panels + row % STRIP_ROWS / TILE_ROWS * p.depth * 8;
      for (int i = 0; i < TILE_ROWS; ++i) left.starts[i] = panel + i;
      left.step = 8;
    } else {
      for (int i = 0; i < TILE_ROWS; ++i)
        left.starts[i] = p.left.at(smaller(row + i, p.rows - 1), 0);
      left.step = 1;
    }
    multiply_tile_row(p, left, right_panels, row, 0);
  }
}

// Returns the size of equal parts of `total`, which is a multiple of `unit` and at most `limit`.
Index even_part(Index total, Index limit, Index unit) {
  return round_up(divide_up(total, divide_up(total, limit / unit * unit)), unit);
}

Product part_of(Product p, Index row, Index rows, Index column, Index columns) {
  p.result = p.result.from(row, column);
  p.left = p.left.from(row, 0);
  p.right = p.right.from(0, column);
  p.rows = smaller(rows, p.rows - row);
  p.columns = smaller(columns, p.columns - column);
  if (p.bias) p.bias += column;
  return p;
}

Product terms_of(Product p, Index first, Index count) {
  p.left = p.left.from(0, first);
  p.right = p.right.from(first, 0);
  p.depth = smaller(count, p.depth - first);
  return p;
}

// Gives each task a part of the result. How it is divided changes no sum.
void multiply_by_parts(const Product& p) {
  Index depth = even_part(p.depth, MAX_DEPTH, 1);
  Index columns = even_part(p.columns, BLOCK_FLOATS / depth, PANEL), rows = p.rows;
  Index threads = smaller(thread_count(), p.rows * p.columns * p.depth / MULTIPLICATIONS_PER_TASK);
  if (threads > 1) {
    auto tasks = [&] { return divide_up(p.rows, rows) * divide_up(p.columns, columns); };
    // Each task packs its own block, so many rows are cut before few columns are.
    for (Index parts = 2; tasks() < 6 * threads && p.rows / parts >= 384; ++parts)
      rows = round_up(divide_up(p.rows, parts), TILE_ROWS);
    while (columns > 64 && (tasks() < threads || (tasks() % threads && tasks() < 6 * threads)))
      columns = even_part(p.columns, columns - PANEL, PANEL);
    while (rows > STRIP_ROWS && tasks() < threads) rows = round_up(rows / 2, TILE_ROWS);
  }
  Index across = divide_up(p.columns, columns);
  parallel_for(divide_up(p.rows, rows) * across, [&](Index task) {
    Product part = part_of(p, task / across * rows, rows, task % across * columns, columns);
    for (Index first = 0; first < p.depth; first += depth, part.accumulates = true)
      multiply_block(terms_of(part, first, depth));
  });
}

// Gives each task some of the terms of every sum, which suits a small result with long sums.
void multiply_by_terms(const Product& p, Index tasks, void (*multiply_terms)(const Product&)) {
  Index size = p.rows * p.columns, stride = round_up(size, 16), depth = divide_up(p.depth, tasks);
  tasks = divide_up(p.depth, depth);
  Scratch parts(tasks * stride);
  parallel_for(tasks, [&](Index task) {
    Product part = terms_of(p, task * depth, depth);
    part.result = {parts + task * stride, p.columns};
    part.accumulates = false;
    if (task) part.bias = nullptr;
    multiply_terms(part);
  });
  Blocks(p.rows, tasks * p.columns).each([&](Index first, Index stop, Index) {
    for (Index row = first; row < stop; ++row) {
      if (!p.accumulates) clear(p.result.at(row, 0), p.columns);
      for (Index task = 0; task < tasks; ++task)
        add(p.result.at(row, 0), parts + task * stride + row * p.columns, p.columns);
    }
  });
}

// With one row, as in decoding, each weight is used once. So it is read in place, in long runs.
void add_up_rows(const Product& p) {
  float* result = p.result.data;
  p.bias ? copy(result, p.bias, p.columns) : clear(result, p.columns);
  Index k = 0;
  for (; k + 8 <= p.depth; k += 8) {
    Vector factors[8];
    UNROLLED for (int i = 0; i < 8; ++i) factors[i] = splat(*p.left.at(0, k + i));
    const float* rows = p.right.at(k, 0);
    for (Index j = 0; j < p.columns; j += LANES) {
      Vector sum = load(result + j, p.columns - j);
      UNROLLED for (int i = 0; i < 8; ++i) {
        __builtin_prefetch(rows + (i + 8) * p.right.stride + j, 0, 2);
        sum += factors[i] * load(rows + i * p.right.stride + j, p.columns - j);
      }
      store(result + j, sum, p.columns - j);
    }
  }
  for (; k < p.depth; ++k) add(result, p.right.at(k, 0), p.columns, *p.left.at(0, k));
}

void take_dot_products(const Product& p) {
  Blocks(p.columns, p.depth).each([&](Index first, Index stop, Index) {
    for (Index j = first; j < stop; ++j)
      p.result.data[j] = dot(p.left.data, p.right.at(0, j), p.depth) + (p.bias ? p.bias[j] : 0);
  });
}

}  // namespace

void multiply(const Product& p) {
  Index size = p.rows * p.columns;
  if (p.rows == 1 && !p.left.is_transposed && !p.accumulates) {
    if (p.right.is_transposed) return take_dot_products(p);
    return multiply_by_terms(p, smaller(Blocks(p.depth, p.columns).count, 16), add_up_rows);
  }
  Index tasks = smaller(smaller(p.depth / 768, 32), (1 << 19) / size) / 2 * 2;
  if (tasks >= 2) return multiply_by_terms(p, tasks, multiply_by_parts);
  multiply_by_parts(p);
}

// (left, right, bias) -> result. The options say whether each operand is transposed.
KERNEL(matmul) {
  const Array &left = call.inputs[0], &right = call.inputs[1], &result = call.outputs[0];
  multiply({{result.floats(), result[1]},
            {left.floats(), left[1], call.option(0) != 0},
            {right.floats(), right[1], call.option(1) != 0},
            result[0],
            left.size / result[0],
            result[1],
            false,
            call.inputs[2].floats_if_given()});
}

// (rows) -> their sum, which is the gradient of a bias.
KERNEL(sum_rows) {
  const float* rows = call.inputs[0].floats();
  Index width = call.inputs[0][-1], stride = round_up(width, 16);
  Blocks blocks(call.inputs[0].size / width, width);
  Scratch sums(blocks.count * stride);
  blocks.each([&](Index first, Index stop, Index block) {
    sum_rows(sums + block * stride, rows + first * width, stop - first, width, width);
  });
  sum_rows(call.outputs[0].floats(), sums, blocks.count, width, stride);
}
