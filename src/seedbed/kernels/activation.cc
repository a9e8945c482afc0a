// Activations on their own. The option is the function's number.

#include "activation.h"

// (x) -> y
KERNEL(activate) {
  const float* x = call.inputs[0].floats();
  float* y = call.outputs[0].floats();
  auto activation = Activation(call.option(0));
  Blocks(call.inputs[0].size, 1).each([=](Index first, Index stop, Index) {
    for (Index i = first; i < stop; i += LANES)
      store(y + i, activate(activation, load(x + i, stop - i)).value, stop - i);
  });
}

// (x, dy) -> dx
KERNEL(activate_gradient) {
  const float *x = call.inputs[0].floats(), *dy = call.inputs[1].floats();
  float* dx = call.outputs[0].floats();
  auto activation = Activation(call.option(0));
  Blocks(call.inputs[0].size, 1).each([=](Index first, Index stop, Index) {
    for (Index i = first; i < stop; i += LANES) {
      Vector slope = activate(activation, load(x + i, stop - i)).slope;
      store(dx + i, slope * load(dy + i, stop - i), stop - i);
    }
  });
}
