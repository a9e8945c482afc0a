// The update of optim/update.py with SGD or Adam, in one pass over a tensor and in place.
//
// The first five options are the tensor's coupled, decoupled and constant decay rates, the factor
// of its learning rate, and its rate of decay after the update. The input `after` is not read: it
// only orders the call.

#include "vector.h"

namespace {

// `step(place, count, gradient)` updates the optimizer's state, and returns the weights' change.
template <typename Step>
INLINE void update(const Call& call, float rate, const Step& step) {
  const float* gradients = call.inputs[1].floats();
  float* weights = call.outputs[0].floats();
  float coupled = call.options[0], decay = rate * float(call.options[1]) + float(call.options[2]);
  float scale = call.options[3], shrinking = 1 - rate * scale * float(call.options[4]);
  Blocks(call.outputs[0].size, 1).each([=](Index first, Index stop, Index) {
    for (Index i = first; i < stop; i += LANES) {
      Vector old = load(weights + i, stop - i);
      Vector change =
          step(i, stop - i, load(gradients + i, stop - i) + coupled * old) - decay * old;
      store(weights + i, (old + scale * change) * shrinking, stop - i);
    }
  });
}

}  // namespace

// ([rate], gradient, after, weights, buffer) -> (weights, buffer). Its own options are the
// momentum, whether that is Nesterov's, and whether the buffer includes the rate.
KERNEL(sgd) {
  float rate = call.inputs[0].floats()[0], momentum = call.options[5];
  float* buffer = call.outputs[1].floats();
  bool is_nesterov = call.option(6);
  float before = call.option(7) ? -rate : 1, after = call.option(7) ? 1 : -rate;
  update(call, rate, [=](Index i, Index count, Vector gradient) {
    Vector own = before * gradient, sum = own + momentum * load(buffer + i, count);
    store(buffer + i, sum, count);
    return after * (is_nesterov ? own + momentum * sum : sum);
  });
}

// ([rate, the two bias corrections, epsilon], gradient, after, weights, means, squares) ->
// (weights, means, squares). Its own options are the two betas.
KERNEL(adam) {
  const float* scalars = call.inputs[0].floats();
  float factor = -scalars[0] / scalars[1], correction = 1 / scalars[2], epsilon = scalars[3];
  float beta1 = call.options[5], rest1 = 1 - call.options[5];
  float beta2 = call.options[6], rest2 = 1 - call.options[6];
  float *means = call.outputs[1].floats(), *squares = call.outputs[2].floats();
  update(call, scalars[0], [=](Index i, Index count, Vector gradient) {
    Vector mean = rest1 * gradient + beta1 * load(means + i, count);
    Vector square = rest2 * (gradient * gradient) + beta2 * load(squares + i, count);
    store(means + i, mean, count);
    store(squares + i, square, count);
    return factor * (mean / (square_root(square * correction) + epsilon));
  });
}

// (x) -> the sum of its squares
KERNEL(sum_of_squares) {
  const float* x = call.inputs[0].floats();
  Blocks blocks(call.inputs[0].size, 1);
  double sums[Blocks::MAX_COUNT] = {}, total = 0;
  blocks.each([&](Index first, Index stop, Index block) {
    double sum = 0;
    for (Index i = first; i < stop; i += 1024) sum += dot(x + i, x + i, smaller(1024, stop - i));
    sums[block] = sum;
  });
  for (double sum : sums) total += sum;
  *call.outputs[0].floats() = total;
}
