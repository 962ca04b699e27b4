// Stands in for kernels/ptx.cuh and for the few CUDA built-ins that the kernels use.
#include "runtime.h"

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
#define __cluster_dims__(x, y, z)
#define DEV inline
#define LINE int line = __builtin_LINE()

struct alignas(8) uint2 {
  u32 x, y;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
DEV uint2 make_uint2(u32 x, u32 y) { return {x, y}; }
DEV uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }
DEV float2 make_float2(float x, float y) { return {x, y}; }
DEV float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

#define __expf __builtin_expf
#define expf __builtin_expf
#define logf __builtin_logf
#define log1pf __builtin_log1pf
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define fmaxf __builtin_fmaxf
DEV float rsqrtf(float x) { return 1.f / sqrtf(x); }
DEV float cospif(float x) { return __builtin_cos(3.141592653589793 * x); }
DEV float __fdividef(float x, float y) { return x / y; }
DEV u32 __brev(u32 bits) {
  u32 reversed = 0;
  for (int bit = 31; bits; bit--, bits >>= 1) reversed |= (bits & 1) << bit;
  return reversed;
}
DEV float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEV int min(int a, int b) { return a < b ? a : b; }
DEV int max(int a, int b) { return a > b ? a : b; }

DEV void __syncthreads(LINE) { emulator::block_barrier(line); }

DEV float __shfl_xor_sync(u32 lanes, float value, int mask, LINE) {
  if (lanes != ~0u) emulator::fail("only whole warps are modelled");
  return emulator::shuffle_xor(value, mask, line);
}

DEV char* shared_memory() { return emulator::shared_memory(emulator::cluster_rank()); }

DEV void vector_access(const void* address, size_t bytes, int line) {
  if (u64(address) % bytes) emulator::fail("misaligned access of %zu bytes at line %d", bytes, line);
#ifdef __SANITIZE_THREAD__
  emulator::count_banks(address, bytes, line);
#endif
}

DEV void shared_access(const void* address, int line) {
  if (size_t((const char*)address - shared_memory()) >= emulator::shared_bytes())
    emulator::fail("address outside shared memory at line %d", line);
  vector_access(address, 16, line);
}

template <class T>
DEV T load(const void* from, LINE) {
  vector_access(from, sizeof(T), line);
  return *static_cast<const T*>(from);
}

template <class T>
DEV void store(void* to, T value, LINE) {
  vector_access(to, sizeof(T), line);
  *static_cast<T*>(to) = value;
}

DEV f16 to_f16(float value) { return emulator::narrow(value); }
__attribute__((no_sanitize_thread)) DEV float to_float(f16 value) { return emulator::widened[value]; }

DEV void ldmatrix(u32 (&r)[4], const void* row, LINE) {
  shared_access(row, line);
  emulator::ldmatrix(r, row, false, line);
}

DEV void ldmatrix_transposed(u32 (&r)[4], const void* row, LINE) {
  shared_access(row, line);
  emulator::ldmatrix(r, row, true, line);
}

DEV void mma_16x8x8(float (&d)[4], u32 a0, u32 a1, u32 b0, LINE) {
  const u32 a[] = {a0, a1};
  emulator::mma(d, a, &b0, 8, line);
}

#if __CUDA_ARCH__ >= 800
DEV void mma_16x8x16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, LINE) {
  const u32 b[] = {b0, b1};
  emulator::mma(d, a, b, 16, line);
}

DEV void cp_async(void* shared, const void* global, int bytes, LINE) {
  if (bytes % 16) emulator::fail("only whole and empty copies are modelled");
  shared_access(shared, line);
  vector_access(global, 16, line);
  const uint4 value = bytes ? *static_cast<const uint4*>(global) : uint4{};
  emulator::start_copy(shared, &value);
}

DEV void cp_async_commit() { emulator::commit_copies(); }

template <int PENDING>
DEV void cp_async_wait() {
  emulator::await_copies(PENDING);
}
#endif

#if __CUDA_ARCH__ >= 900
DEV int cluster_rank() { return emulator::cluster_rank(); }
DEV void cluster_sync(LINE) { emulator::cluster_barrier(line); }

DEV void* cluster_map(void* shared, int rank, LINE) {
  const size_t offset = static_cast<char*>(shared) - shared_memory();
  if (offset >= emulator::shared_bytes()) emulator::fail("address outside shared memory at line %d", line);
  return emulator::shared_memory(rank) + offset;
}
#endif

// The launch interface of one kernel: its entry, and the size of the struct that it takes.
template <class Job>
constexpr size_t job_size(void (*)(Job)) {
  return sizeof(Job);
}

template <class Job>
void call(void (*kernel)(Job), const void* job) {
  kernel(*static_cast<const Job*>(job));
}

#define EXPORT(kernel)                                                   \
  extern "C" void kernel##_entry(const void* job) { call(kernel, job); } \
  extern "C" size_t kernel##_job_size() { return job_size(kernel); }
