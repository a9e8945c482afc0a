// The logarithm of the softmax's denominator for each row of logits, and the logit of its target.

#include "softmax.h"

// (logits, targets) -> (log_normaliser, target_logit)
KERNEL(cross_entropy) {
  Index classes = call.inputs[0][-1];
  Blocks(call.inputs[1].size, classes).each([&](Index first, Index stop, Index) {
    for (Index row = first; row < stop; ++row) {
      const float* logits = call.inputs[0].floats() + row * classes;
      float peak = peak_of(logits, classes);
      double total = 0;  // A vocabulary has too many terms for one sum of floats.
      for (Index start = 0; start < classes; start += 1024) {
        Vector part{};
        for (Index i = start; i < smaller(start + 1024, classes); i += LANES)
          part += first_lanes(exponential(load(logits + i, classes - i) - peak), classes - i);
        total += sum_of(part);
      }
      Index target = call.inputs[1].integers()[row];
      call.outputs[0].floats()[row] = peak + std::log(total);
      call.outputs[1].floats()[row] = target >= 0 && target < classes ? logits[target] : 0;
    }
  });
}

// (logits, targets, log_normaliser, its gradient, the target logit's gradient) -> d_logits
KERNEL(cross_entropy_gradient) {
  Index classes = call.inputs[0][-1];
  Blocks(call.inputs[1].size, classes).each([&](Index first, Index stop, Index) {
    for (Index row = first; row < stop; ++row) {
      const float* logits = call.inputs[0].floats() + row * classes;
      float* gradient = call.outputs[0].floats() + row * classes;
      float log_normaliser = call.inputs[2].floats()[row], factor = call.inputs[3].floats()[row];
      for (Index i = 0; i < classes; i += LANES)
        store(gradient + i, factor * exponential(load(logits + i, classes - i) - log_normaliser),
              classes - i);
      Index target = call.inputs[1].integers()[row];
      if (target >= 0 && target < classes) gradient[target] += call.inputs[4].floats()[row];
    }
  });
}
