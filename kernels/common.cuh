// Small things that every kernel uses. The host defines THREADS and the other constants of a variant.
#pragma once
#include "arguments.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
#define JOB const __grid_constant__  // read in place, with no copy per thread
#define UNROLL _Pragma("unroll")
#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)  // unrolled, to keep arrays in registers
#define WHOLE_WARP 0xffffffffu

DEV int lane() { return threadIdx.x % 32; }
DEV int warp() { return threadIdx.x / 32; }
DEV int ceil_div(int total, int part) { return (total + part - 1) / part; }

// Where a thread stands when each row is given `per_row` threads.
struct Place {
  int row, item;
};

DEV Place place_in_rows(int per_row) {
  const u64 thread = u64(blockIdx.x) * THREADS + threadIdx.x;
  return {int(thread / per_row), int(thread % per_row)};
}

DEV Time read(const Clock& clock) {
  Time now = clock.start;
  if (const u32* elapsed = clock.elapsed)
    now = {now.step + elapsed[0], now.tick + elapsed[1], now.sweep + elapsed[2]};
  return now;
}

// Every lane gets the sum over the lanes that differ from it in bits FIRST up to, but without, END.
template <int FIRST, int END>
DEV float sum_over_lanes(float value) {
  UNROLL for (int bit = FIRST; bit < END; bit *= 2) value += __shfl_xor_sync(WHOLE_WARP, value, bit);
  return value;
}

DEV void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  mma_16x8x16(d, a, b0, b1);
#else
  mma_16x8x8(d, a[0], a[1], b0);
  mma_16x8x8(d, a[2], a[3], b1);
#endif
}

// Four neighbouring units of one row: a thread's piece of work, since one Philox call yields four words.
struct Quad {
  float values[4];
  DEV float& operator[](int i) { return values[i]; }
  DEV float operator[](int i) const { return values[i]; }
};

#define EACH(i) FOR(i, 4)

DEV Quad operator+(const Quad& a, const Quad& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]};
}

DEV Quad load_quad(const float* aligned) {
  const float4 v = load<float4>(aligned);
  return {v.x, v.y, v.z, v.w};
}

DEV void store_quad(void* aligned, const Quad& q) { store(aligned, make_float4(q[0], q[1], q[2], q[3])); }

// Dense float arrays have any width, so their quads may be misaligned, or have only `count` members.
DEV bool is_vector(const float* at, int count) { return count >= 4 && u64(at) % 16 == 0; }

DEV Quad load_dense(const float* array, u64 index, int count) {
  Quad q = {};
  if (!array) return q;
  if (is_vector(array + index, count)) return load_quad(array + index);
  EACH(i)
    if (i < count) q[i] = array[index + i];
  return q;
}

DEV void store_dense(float* array, u64 index, int count, const Quad& q) {
  if (!array) return;
  if (is_vector(array + index, count)) return store_quad(array + index, q);
  EACH(i)
    if (i < count) array[index + i] = q[i];
}

DEV uint2 pack(const Quad& q) {
  return make_uint2(to_f16(q[0]) | u32(to_f16(q[1])) << 16, to_f16(q[2]) | u32(to_f16(q[3])) << 16);
}

DEV Quad unpack(uint2 halves) {
  return {to_float(f16(halves.x)), to_float(f16(halves.x >> 16)), to_float(f16(halves.y)),
          to_float(f16(halves.y >> 16))};
}

DEV f16* at(const Matrix& matrix, int row, int column) {
  return matrix.data + u64(row) * matrix.pitch + column;
}
DEV bool holds(const Matrix& matrix, int row, int column) {
  return row < matrix.rows && column < matrix.width;
}
DEV Quad load_quad(const Matrix& matrix, int row, int column) {
  return unpack(load<uint2>(at(matrix, row, column)));
}
DEV void store_quad(const Matrix& matrix, int row, int column, const Quad& q) {
  store(at(matrix, row, column), pack(q));
}
