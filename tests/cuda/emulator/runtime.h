// What the emulated kernels ask of the scheduler and of the watcher.
#pragma once
#include <stddef.h>

using u8 = unsigned char;
using f16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

struct dim3 {
  u32 x, y, z;
};
extern dim3 threadIdx, blockIdx, blockDim;

namespace emulator {

[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

char* shared_memory(int rank);
size_t shared_bytes();
int cluster_rank();

// `line` tells call sites apart: all who meet must come from the same one.
void block_barrier(int line);
void cluster_barrier(int line);
// Each lane of a warp posts a slot, and the last to arrive runs `combine` on all 32.
void rendezvous(void* slot, void (*combine)(void** slots), int line);

void start_copy(void* shared, const void* sixteen_bytes);
void commit_copies();
void await_copies(int pending);

extern float widened[1 << 16];
f16 narrow(float value);
float shuffle_xor(float value, int mask, int line);
void ldmatrix(u32* registers, const void* row, bool transposed, int line);
void mma(float* d, const u32* a, const u32* b, int terms, int line);

// Who runs now. Two accesses are ordered if a barrier that both threads passed lies between them.
struct Moment {
  int cluster, rank, thread, cluster_epoch, block_epoch;
};
Moment moment();
bool on_a_stack(const void* address);
// The rank of the block whose shared memory holds the address, or -1.
int owner_of(const void* address);

extern bool watching;
void forget_launch();
void forget_cluster();
void watch(const void* address, size_t bytes, bool write);
void count_banks(const void* address, size_t bytes, int line);
void settle_banks(int rank, int warp);

}  // namespace emulator
