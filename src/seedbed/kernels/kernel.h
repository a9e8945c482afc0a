// What every kernel uses: its arguments, and XLA's threads.
//
// A result must not depend on the number of threads or on their timing. So no two tasks add into
// the same place, and a sum is divided among tasks by the shapes alone.
#pragma once

#include <cstdint>

using Index = int64_t;

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index larger(Index a, Index b) { return a > b ? a : b; }
constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return divide_up(a, b) * b; }

// A dense array in row-major order.
struct Array {
  void* data;
  const int64_t* shape;
  int rank;
  Index size;

  float* floats() const { return static_cast<float*>(data); }
  int32_t* integers() const { return static_cast<int32_t*>(data); }
  // An optional argument is left out by passing an empty array.
  float* floats_if_given() const { return size ? floats() : nullptr; }
  // The length of an axis. A negative one counts from the end.
  Index operator[](int axis) const { return shape[axis < 0 ? rank + axis : axis]; }
};

struct Call {
  const Array* inputs;
  const Array* outputs;
  const double* options;

  Index option(int number) const { return static_cast<Index>(options[number]); }
};

// Makes a function callable by name through `seedbed.kernels.call`.
struct Kernel {
  Kernel(const char* name, void (*run)(const Call&));
};

#define KERNEL(name)                              \
  static void run_##name(const Call&);            \
  static Kernel kernel_##name(#name, run_##name); \
  static void run_##name(const Call& call)

// The number of threads that `parallel_for` can use. Inside a task it is 1.
Index thread_count();

void run_tasks(Index count, const void* closure, void (*task)(const void*, Index));

// Calls `task(0)` to `task(count - 1)` in any order, and waits for them.
template <typename Task>
void parallel_for(Index count, const Task& task) {
  run_tasks(count, &task, [](const void* closure, Index number) {
    (*static_cast<const Task*>(closure))(number);
  });
}

// Divides rows of `width` values into blocks that are each worth the cost of waking a thread.
struct Blocks {
  static constexpr Index MAX_COUNT = 64;
  Index rows, size, count;

  Blocks(Index rows, Index width)
      : rows(rows),
        size(larger(divide_up(rows, MAX_COUNT), divide_up(32768, larger(width, 1)))),
        count(divide_up(rows, size)) {}

  // Calls `task(first_row, stop_row, block)` for every block, in parallel.
  template <typename Task>
  void each(const Task& task) const {
    parallel_for(count, [&](Index n) { task(n * size, smaller((n + 1) * size, rows), n); });
  }
};

// Uninitialised floats that start on a cache line, and last until the end of the scope.
class Scratch {
 public:
  explicit Scratch(Index count)
      : memory_(new float[count + 16]),
        data_(reinterpret_cast<float*>(round_up(reinterpret_cast<Index>(memory_), 64))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { delete[] memory_; }
  operator float*() const { return data_; }

 private:
  float* memory_;
  float* data_;
};
