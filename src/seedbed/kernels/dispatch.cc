// The one handler that XLA calls. It finds a kernel by name, and lends it XLA's thread pool.

#include <atomic>
#include <map>
#include <memory>
#include <string_view>
#include <thread>
#include <vector>

#include "kernel.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace {

thread_local ffi::ThreadPool* pool = nullptr;

auto& kernels_by_name() {
  static std::map<std::string_view, void (*)(const Call&)> kernels;
  return kernels;
}

struct Job {
  Index count;
  const void* closure;
  void (*task)(const void*, Index);
  std::atomic<Index> next{0}, finished{0};

  void work() {
    for (Index number; (number = next++) < count; ++finished) task(closure, number);
  }
};

Array array_of(const ffi::AnyBuffer& buffer) {
  auto shape = buffer.dimensions();
  return {buffer.untyped_data(), shape.begin(), int(shape.size()), Index(buffer.element_count())};
}

ffi::Error dispatch(ffi::ThreadPool threads, ffi::RemainingArgs arguments,
                    ffi::RemainingRets results, std::string_view name,
                    ffi::Span<const double> options, int64_t /* flops */) {
  auto kernel = kernels_by_name().find(name);
  if (kernel == kernels_by_name().end()) return ffi::Error::InvalidArgument("No such kernel.");
  std::vector<Array> arrays;
  for (size_t n = 0; n < arguments.size(); ++n)
    arrays.push_back(array_of(*arguments.get<ffi::AnyBuffer>(n)));
  for (size_t n = 0; n < results.size(); ++n)
    arrays.push_back(array_of(**results.get<ffi::AnyBuffer>(n)));
  pool = &threads;
  kernel->second({arrays.data(), arrays.data() + arguments.size(), options.begin()});
  pool = nullptr;
  return ffi::Error::Success();
}

}  // namespace

Kernel::Kernel(const char* name, void (*run)(const Call&)) { kernels_by_name()[name] = run; }

Index thread_count() { return pool ? larger(pool->num_threads(), 1) : 1; }

void run_tasks(Index count, const void* closure, void (*task)(const void*, Index)) {
  Index helpers = smaller(thread_count(), count) - 1;
  if (helpers <= 0) {
    for (Index number = 0; number < count; ++number) task(closure, number);
    return;
  }
  // The caller works too, and waits only for tasks that have begun, so a busy pool cannot deadlock
  // it. A helper may start after the job has ended, which is why they share its ownership.
  std::shared_ptr<Job> job(new Job{count, closure, task});
  while (helpers--) pool->Schedule([job] { job->work(); });
  ffi::ThreadPool* own = pool;
  pool = nullptr;
  job->work();
  pool = own;
  while (job->finished < count) std::this_thread::yield();
}

XLA_FFI_DEFINE_HANDLER(handler, dispatch,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attr<std::string_view>("kernel")
                           .Attr<ffi::Span<const double>>("options")
                           .Attr<int64_t>("flops"));

extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* seedbed_kernel(
    XLA_FFI_CallFrame* frame) {
  return handler(frame);
}
