// Stands in for torch's allocation of CPU tensors, and gives the probe its controls.

#include <pthread.h>

#include <cstddef>

#include "fix_library/backup_allocator.h"
#include "fix_library/original.h"

namespace lowtide::fix_library {
namespace {

BackupAllocator* allocator = nullptr;  // never destroyed: tensors are freed until the process ends

__attribute__((constructor)) void start() {
  allocator = new BackupAllocator;
  ::pthread_atfork([] { allocator->before_fork(); }, [] { allocator->after_fork(false); },
                   [] { allocator->after_fork(true); });
}

#define ALLOC_CPU "_ZN3c109alloc_cpuEm"
#define FREE_CPU "_ZN3c108free_cpuEPv"

constinit Original<void*(std::size_t)> alloc_cpu(ALLOC_CPU);
constinit Original<void(void*)> free_cpu(FREE_CPU);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* replace_alloc_cpu(std::size_t size) asm(ALLOC_CPU);
void* replace_alloc_cpu(std::size_t size) {
  return allocator->allocate(size, alloc_cpu.get(__builtin_return_address(0)));
}

void replace_free_cpu(void* address) asm(FREE_CPU);
void replace_free_cpu(void* address) {
  if (!allocator->free(address)) free_cpu.get(__builtin_return_address(0))(address);
}

/// Whether torch has both allocated and freed through this library.
bool lowtide_is_attached() {
  return alloc_cpu.was_called() && free_cpu.was_called();
}

void lowtide_allow(std::size_t ram_bytes, std::size_t more_file_bytes, bool in_all_threads) {
  allocator->allow(ram_bytes, more_file_bytes, in_all_threads);
}

void lowtide_end_backup(BackupTotals* totals) {
  *totals = allocator->end_backup();
}

bool lowtide_has_files() {
  return allocator->has_file_blocks();
}

void lowtide_flush() {
  allocator->flush();
}

void lowtide_move_to_ram() {
  allocator->move_to_ram();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace lowtide::fix_library
