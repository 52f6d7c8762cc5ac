#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "simulated_gpu/api/calls.h"

// torch's autograd thread needs the GIL to release a step's graph, after `backward` has returned.
// Simulated steps take no time, so the job may be exiting by then. Python before 3.14 ends such a
// thread with `pthread_exit`, which aborts the process as it unwinds through a destructor. Here the
// thread sleeps instead, as it does in later Pythons, and torch gives up on it after 10 s.
EXPORT void pthread_exit(void* result) {  // NOLINT(misc-const-correctness): libc's signature
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  if (!std::string_view(name.data()).starts_with("pt_autograd")) {
    reinterpret_cast<void (*)(void*)>(::dlsym(RTLD_NEXT, "pthread_exit"))(result);
  }
  while (true) ::pause();
}
