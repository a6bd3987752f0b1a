// Launches the kernels that cuda.py has compiled. It finds the driver at run time, so building needs no CUDA.
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace agr {
namespace {

namespace ffi = xla::ffi;

constexpr int64_t kMostMembers = 65535;  // of a grid's second axis

std::mutex kernels_lock;
std::map<std::string, void*, std::less<>> kernels;

void* Kernel(std::string_view name) {
  const std::lock_guard<std::mutex> held(kernels_lock);
  const auto found = kernels.find(name);
  return found == kernels.end() ? nullptr : found->second;
}

// The kernel gets every argument and result, and then T and B. The last argument is [members..., T, B].
ffi::Error Launch(void* stream, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  std::string_view name, int64_t threads) {
  using LaunchKernel =
      int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  static const auto launch =
      driver ? reinterpret_cast<LaunchKernel*>(dlsym(driver, "cuLaunchKernel")) : nullptr;
  void* const kernel = Kernel(name);
  if (!launch || !kernel) return ffi::Error::Internal(std::string(name) + " is not loaded in this process");

  const auto valid = *arguments.get<ffi::AnyBuffer>(arguments.size() - 1);
  if (valid.element_count() == 0) return ffi::Error::Success();
  const auto shape = valid.dimensions();
  int width = shape[shape.size() - 2], texts = shape.back();
  const int64_t members = valid.element_count() / width / texts;
  if (members > kMostMembers)
    return ffi::Error::InvalidArgument("vmap has too many members for the CUDA kernel");

  std::vector<void*> arrays, parameters;
  for (size_t i = 0; i < arguments.size(); ++i)
    arrays.push_back(arguments.get<ffi::AnyBuffer>(i)->untyped_data());
  for (size_t i = 0; i < results.size(); ++i)
    arrays.push_back((*results.get<ffi::AnyBuffer>(i))->untyped_data());
  for (void*& array : arrays) parameters.push_back(&array);
  parameters.insert(parameters.end(), {&width, &texts});
  const int status =
      launch(kernel, 2 * texts, members, 1, threads, 1, 1, 0, stream, parameters.data(), nullptr);
  return status
             ? ffi::Error::Internal(std::string(name) + " failed with CUDA error " + std::to_string(status))
             : ffi::Error::Success();
}

}  // namespace
}  // namespace agr

// The rest of the library is hidden.
#pragma GCC visibility push(default)

// A compiled program knows a kernel by its name, since a handle would not last into the next process.
extern "C" void agr_cuda_name(const char* name, void* kernel) {
  const std::lock_guard<std::mutex> held(agr::kernels_lock);
  agr::kernels[name] = kernel;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(agr_cuda_launch, agr::Launch,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<void*>>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("kernel")
                                  .Attr<int64_t>("threads"));

#pragma GCC visibility pop
