// The hashing and the attention of tasks/sequence/attention/lsh.py.
//
// Queries, keys and values are (batch, tokens, heads, depth), and buckets are (batch, heads,
// tokens, rounds). The rounds are laid end to end, each in the order of (bucket, position), and cut
// into chunks. `kept` is a dropout mask of (batch, heads, queries, keys), or empty. The options are
// the size of a chunk, the number of earlier chunks that it sees, whether the rule is the causal
// one, and the scores of a query's own key and of a hidden key.

#include <algorithm>
#include <vector>

#include "matmul.h"
#include "softmax.h"

namespace {

constexpr Index AHEAD = 4;  // Sorted rows are far apart, so the processor cannot guess the next.

// One head of one example, with room for one chunk.
struct Head {
  const Call& call;
  Index example, head;
  Array query = call.inputs[0], key = call.inputs[1], value = call.inputs[2];
  Index length = query[1], depth = query[3], width = value[3], rounds = call.inputs[3][3];
  Index size = call.option(0), before = call.option(1) * size, seen = before + size;
  Index total = length * rounds, number = example * query[2] + head;
  bool is_causal = call.option(2);
  float scale = 1 / std::sqrt(float(depth));
  const float* kept =
      call.inputs[4].size ? call.inputs[4].floats() + number * size * seen : nullptr;
  // By rank, after `before` entries that wrap around from the end. A bucket includes its round.
  std::vector<int32_t> positions, buckets;
  Scratch queries{size * depth}, keys{seen * depth}, values{seen * width};
  Scratch weights{size * seen}, dropped{size * seen}, log_totals{size};

  Head(const Call& call, Index task)
      : call(call),
        example(task / call.inputs[0][2]),
        head(task % call.inputs[0][2]),
        positions(before + total + AHEAD + LANES),
        buckets(positions.size()) {
    const int32_t* hashes = call.inputs[3].integers() + number * total;
    std::vector<Index> order(total);
    Index count = *std::max_element(hashes, hashes + total) + 1;
    for (Index i = 0; i < total; ++i)
      order[i] = (i % rounds * count + hashes[i]) * length + i / rounds;
    std::sort(order.begin(), order.end());
    for (Index i = 0; i < before + total; ++i) {
      Index entry = order[((i - before) % total + total) % total];
      positions[i] = entry % length;
      buckets[i] = i < before ? -1 : entry / length;
    }
  }

  float* row_of(const Array& x, Index position) const {
    return x.floats() + ((example * length + position) * x[2] + head) * x[3];
  }

  void prefetch(const Array& x, Index position) const {
    for (Index i = 0; i < x[3]; i += 16) __builtin_prefetch(row_of(x, position) + i);
  }

  // Sets the scores of the keys that a query may not see to `replacement(their distances)`.
  template <typename Work>
  INLINE void mask(float* scores, Index start, Index row, const Work& replacement) const {
    int32_t position = positions[start + before + row], bucket = buckets[start + before + row];
    for (Index j = 0; j < seen; j += LANES) {
      Integers others, distance;
      std::memcpy(&others, (is_causal ? buckets : positions).data() + start + j, sizeof others);
      distance = is_causal ? int32_t(before + row - j) - lane_numbers() : position - others;
      Integers is_visible = distance > 0;
      if (is_causal) is_visible &= (distance <= int32_t(before)) & (others == bucket);
      store(scores + j, is_visible ? load(scores + j, seen - j) : replacement(distance), seen - j);
    }
  }

  INLINE void drop(float* to, const float* from) const {
    for (Index i = 0, count = size * seen; i < count; i += LANES)
      store(to + i, load(from + i, count - i) * load(kept + i, count - i), count - i);
  }

  // Gathers the chunk that begins at the rank `start`, and returns its weights after dropout.
  Matrix weigh(Index start) const {
    for (Index j = 0; j < seen; ++j) {
      Index position = positions[start + j], later = positions[start + j + AHEAD];
      prefetch(key, later);
      prefetch(value, later);
      if (j + AHEAD >= before) prefetch(query, later);
      copy(keys + j * depth, row_of(key, position), depth);
      copy(values + j * width, row_of(value, position), width);
      if (j >= before) copy(queries + (j - before) * depth, row_of(query, position), depth);
    }
    multiply({{weights, seen}, {queries, depth}, {keys, depth, true}, size, depth, seen});
    Vector own = splat(call.options[3] / scale), hidden = splat(call.options[4] / scale);
    for (Index row = 0; row < size; ++row) {
      mask(weights + row * seen, start, row,
           [=](Integers distance) { return distance == 0 ? own : hidden; });
      log_totals[row] = softmax(weights + row * seen, seen, scale);
    }
    if (kept) drop(dropped, weights);
    return {kept ? dropped : weights, seen};
  }
};

}  // namespace

// (query, key, value, buckets, kept) -> (y, totals)
// The rounds are averaged, each weighted by its softmax's denominator. `totals`, of the shape
// (batch, tokens, heads, 2), has the logarithm of the largest, and their sum divided by it. One
// logarithm would lose its digits beside the score of a query that sees only itself.
KERNEL(attend_hashed) {
  parallel_for(call.inputs[0][0] * call.inputs[0][2], [&](Index task) {
    const Head h(call, task);
    Scratch mixed(h.size * h.width);
    for (Index start = 0; start < h.total; start += h.size) {
      multiply({{mixed, h.width}, h.weigh(start), {h.values, h.width}, h.size, h.seen, h.width});
      for (Index row = 0; row < h.size; ++row) {
        Index position = h.positions[start + h.before + row];
        h.prefetch(call.outputs[0], h.positions[start + h.before + row + AHEAD]);
        float *y = h.row_of(call.outputs[0], position), *own = mixed + row * h.width;
        float *total = h.row_of(call.outputs[1], position), log_total = h.log_totals[row];
        if (start + row < h.length) {
          copy(y, own, h.width);
          total[0] = log_total;
          total[1] = 1;
          continue;
        }
        float peak = std::max(total[0], log_total), weight = std::exp(log_total - peak);
        total[1] = total[1] * std::exp(total[0] - peak) + weight;
        total[0] = peak;
        add(own, y, h.width, -1);
        add(y, own, h.width, weight / total[1]);
      }
    }
  });
}

// (query, key, value, buckets, kept, y, totals, dy) -> the gradients of query, key and value
KERNEL(attend_hashed_gradient) {
  parallel_for(call.inputs[0][0] * call.inputs[0][2], [&](Index task) {
    const Head h(call, task);
    Index size = h.size, seen = h.seen, depth = h.depth, width = h.width;
    Scratch dy(size * width), means(size), gradient(size * seen), part(seen * larger(depth, width));
    for (int n = 0; n < 3; ++n)
      for (Index position = 0; position < h.length; ++position)
        clear(h.row_of(call.outputs[n], position), call.outputs[n][3]);
    auto add_part = [&](const Array& to, Index first, Index count) {
      for (Index i = 0; i < count; ++i) {
        h.prefetch(to, h.positions[first + i + AHEAD]);
        add(h.row_of(to, h.positions[first + i]), part + i * to[3], to[3]);
      }
    };
    for (Index start = 0; start < h.total; start += size) {
      Matrix weights = h.weigh(start);
      clear(dy, size * width);
      for (Index row = 0; row < size; ++row) {
        Index position = h.positions[start + h.before + row];
        for (int n : {5, 7})
          h.prefetch(call.inputs[n], h.positions[start + h.before + row + AHEAD]);
        const float* total = h.row_of(call.inputs[6], position);
        float share = std::exp(h.log_totals[row] - total[0]) / total[1];
        add(dy + row * width, h.row_of(call.inputs[7], position), width, share);
        means[row] = dot(dy + row * width, h.row_of(call.inputs[5], position), width);
      }
      multiply({{part, width}, weights.transposed(), {dy, width}, seen, size, width});
      add_part(call.outputs[2], start, seen);
      multiply({{gradient, seen}, {dy, width}, {h.values, width, true}, size, width, seen});
      if (h.kept) h.drop(gradient, gradient);
      for (Index row = 0; row < size; ++row) {
        softmax_gradient(gradient + row * seen, h.weights + row * seen, seen, h.scale, means[row]);
        h.mask(gradient + row * seen, start, row, [](Integers) { return Vector{}; });
      }
      multiply({{part, depth}, {gradient, seen}, {h.keys, depth}, size, seen, depth});
      add_part(call.outputs[0], start + h.before, size);
      multiply({{part, depth}, {gradient, seen, true}, {h.queries, depth}, seen, size, depth});
      add_part(call.outputs[1], start, seen);
    }
  });
}

// (x) -> for each row, the index of the first largest value among it and its negation
KERNEL(signed_argmax) {
  Index count = call.inputs[0][-1];
  Blocks(call.outputs[0].size, count).each([&](Index first, Index stop, Index) {
    for (Index row = first; row < stop; ++row) {
      const float* x = call.inputs[0].floats() + row * count;
      Vector peaks{};
      for (Index i = 0; i < count; i += LANES) {
        Vector value = load(x + i, count - i), size = value < 0 ? -value : value;
        peaks = size > peaks ? size : peaks;
      }
      float lanes[LANES];
      store(lanes, peaks);
      float peak = peak_of(lanes, LANES);
      Integers none = Integers{} + int32_t(2 * count - 1), best = none;
      for (Index i = 0; i < count; i += LANES) {
        Vector value = first_lanes(load(x + i, count - i), count - i, NAN);
        Integers own = lane_numbers() + int32_t(i);
        own = value == peak ? own : value == -peak ? own + int32_t(count) : none;
        best = own < best ? own : best;
      }
      Index index = best[0];
      UNROLLED for (int lane = 1; lane < LANES; ++lane) index = smaller(index, best[lane]);
      call.outputs[0].integers()[row] = index;
    }
  });
}
