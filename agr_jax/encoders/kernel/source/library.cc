// What library.py asks before it registers any call.
#include "paths.h"

// The rest of the library is hidden.
#pragma GCC visibility push(default)

// Raise it, here and in library.py, whenever a call's arrays or attributes change.
extern "C" int agr_kernel_version() { return 5; }

// The instruction sets that this processor can run, fastest first, and then null.
extern "C" const char* agr_kernel_path(unsigned index) {
  return index < agr::Paths().size() ? agr::Paths()[index].name : nullptr;
}

#pragma GCC visibility pop
