// Scaled dot-product attention on (batch, tokens, heads, depth), a block of queries at a time.
//
// The weights are never stored: the gradient computes them again. Keys and values may have fewer
// heads, each of which serves a group of query heads. If `reach` is given, of the shape (batch,
// tokens), a query sees only itself and that many keys before it.

#include "matmul.h"
#include "softmax.h"

namespace {

struct Attention {
  Array query, key, value, reach;
  Index queries = query[1], heads = query[2], depth = query[3], width = value[3];
  Index group = heads / key[2], stride = round_up(key[1], 16) + 16;
  // Smaller causal blocks skip more of the hidden keys.
  Index blocks = divide_up(queries, reach.size ? 66 : 264),
        block_rows = round_up(divide_up(queries, blocks), 6);
  float scale = 1 / std::sqrt(float(depth));

  explicit Attention(const Array* in) : query(in[0]), key(in[1]), value(in[2]), reach(in[3]) {}

  static Matrix head_of(const Array& x, Index example, Index head, Index token) {
    return {x.floats() + ((example * x[1] + token) * x[2] + head) * x[3], x[2] * x[3]};
  }

  Index first_seen(Index example, Index token) const {
    return reach.size ? larger(token - larger(reach.integers()[example * queries + token], 0), 0)
                      : 0;
  }

  struct Block {
    Index rows, first_key, keys;
  };

  // Fills `weights` for the queries from `token` on, and returns which keys any of them sees.
  Block weigh(Matrix weights, Index example, Index head, Index token) const {
    Index rows = smaller(block_rows, queries - token), first = first_seen(example, token);
    for (Index row = 1; row < rows; ++row) first = smaller(first, first_seen(example, token + row));
    Index keys = (reach.size ? token + rows : key[1]) - first;
    multiply({weights, head_of(query, example, head, token),
              head_of(key, example, head / group, first).transposed(), rows, depth, keys});
    for (Index row = 0; row < rows; ++row) {
      Index start = first_seen(example, token + row) - first;
      Index stop = reach.size ? token + row + 1 - first : keys;
      softmax(weights.at(row, start), stop - start, scale);
      clear(weights.at(row, 0), start);
      clear(weights.at(row, stop), keys - stop);
    }
    return {rows, first, keys};
  }
};

}  // namespace

// (query, key, value, reach) -> y
KERNEL(attend) {
  const Attention a(call.inputs);
  Index blocks = divide_up(a.queries, a.block_rows);
  parallel_for(a.query[0] * a.heads * blocks, [&](Index task) {
    Index token = task % blocks * a.block_rows, head = task / blocks % a.heads;
    Index example = task / (blocks * a.heads);
    Scratch room(a.block_rows * a.stride);
    Matrix weights{room, a.stride};
    auto [rows, first, keys] = a.weigh(weights, example, head, token);
    multiply({a.head_of(call.outputs[0], example, head, token), weights,
              a.head_of(a.value, example, head / a.group, first), rows, keys, a.width});
  });
}

// (query, key, value, reach, dy) -> the gradients of query, key and value
KERNEL(attend_gradient) {
  const Attention a(call.inputs);
  parallel_for(a.key[0] * a.key[2], [&](Index task) {
    Index example = task / a.key[2], key_head = task % a.key[2];
    Scratch weights_room(a.block_rows * a.stride), gradient_room(a.block_rows * a.stride);
    Matrix weights{weights_room, a.stride}, gradient{gradient_room, a.stride};
    Matrix d_key = a.head_of(call.outputs[1], example, key_head, 0);
    Matrix d_value = a.head_of(call.outputs[2], example, key_head, 0);
    for (Index token = 0; token < a.key[1]; ++token) {
      clear(d_key.at(token, 0), a.depth);
      clear(d_value.at(token, 0), a.width);
    }
    for (Index head = key_head * a.group; head < (key_head + 1) * a.group; ++head)
      for (Index token = 0; token < a.queries; token += a.block_rows) {
        auto [rows, first, keys] = a.weigh(weights, example, head, token);
        Matrix dy = a.head_of(call.inputs[4], example, head, token);
        multiply({d_value.from(first, 0), weights.transposed(), dy, keys, rows, a.width, true});
        multiply({gradient, dy, a.head_of(a.value, example, key_head, first).transposed(), rows,
                  a.width, keys});
        for (Index row = 0; row < rows; ++row) {
          float mean = dot(gradient.at(row, 0), weights.at(row, 0), keys);
          softmax_gradient(gradient.at(row, 0), weights.at(row, 0), keys, a.scale, mean);
        }
        multiply({a.head_of(call.outputs[0], example, head, token), gradient,
                  a.head_of(a.key, example, key_head, first), rows, keys, a.depth});
        multiply({d_key.from(first, 0), gradient.transposed(),
                  a.head_of(a.query, example, head, token), keys, rows, a.depth, true});
      }
  });
}
