// The instructions in which a warp's lanes exchange data, after the PTX manual.
// test_nvidia.py holds these layouts against CuTe's.
#include <math.h>

#include "runtime.h"

namespace emulator {

float widened[1 << 16];

// Written out, because g++ has had _Float16 only since version 12.
__attribute__((constructor)) static void fill_table() {
  for (int bits = 0; bits < 1 << 15; bits++) {
    const int exponent = bits >> 10, fraction = bits & 1023;
    const float finite = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
    widened[bits] = exponent < 31 ? finite : fraction ? NAN : INFINITY;
    widened[bits | 1 << 15] = -widened[bits];
  }
}

f16 narrow(float value) {
  const float size = fabsf(value);
  const f16 sign = signbit(value) ? 1 << 15 : 0;
  if (isnan(value)) return 0x7fff;
  if (size == 0.f || size >= 65520.f) return sign | (size ? 0x7c00 : 0);
  const int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
  return sign | (((exponent + 14) << 10) + int(rintf(ldexpf(size, 10 - exponent))));
}

float shuffle_xor(float value, int mask, int line) {
  struct Slot {
    float in, out;
    int mask;
  } slot{value, 0, mask};
  const auto combine = [](void** slots) {
    Slot** lanes = (Slot**)slots;
    for (int l = 0; l < 32; l++) lanes[l]->out = lanes[l ^ lanes[l]->mask]->in;
  };
  rendezvous(&slot, combine, line);
  return slot.out;
}

namespace {

struct Row {
  const f16* halves;
  u32* registers;
};

template <bool TRANSPOSED>
void spread_rows(void** slots) {
  Row** lanes = (Row**)slots;
  for (int l = 0; l < 32; l++)
    for (int matrix = 0; matrix < 4; matrix++) {
      Row** rows = lanes + 8 * matrix;
      const int group = l / 4, pair = l % 4 * 2;
      lanes[l]->registers[matrix] =
          TRANSPOSED ? rows[pair]->halves[group] | u32(rows[pair + 1]->halves[group]) << 16
                     : rows[group]->halves[pair] | u32(rows[group]->halves[pair + 1]) << 16;
    }
}

struct Fragments {
  float* d;
  const u32 *a, *b;
};

template <int TERMS>
void multiply(void** slots) {
  using Eight = float __attribute__((vector_size(32)));
  Fragments** lanes = (Fragments**)slots;
  float a[16][TERMS];
  Eight b[TERMS], d[16] = {};
  for (int l = 0; l < 32; l++)
    for (int half = 0; half < 2; half++) {
      const int group = l / 4, term = l % 4 * 2 + half;
      for (int r = 0; r < TERMS / 4; r++)
        a[group + r % 2 * 8][term + r / 2 * 8] = widened[f16(lanes[l]->a[r] >> 16 * half)];
      for (int r = 0; r < TERMS / 8; r++) b[term + 8 * r][group] = widened[f16(lanes[l]->b[r] >> 16 * half)];
    }
  for (int row = 0; row < 16; row++)
    for (int term = 0; term < TERMS; term++) d[row] += a[row][term] * b[term];
  for (int l = 0; l < 32; l++)
    for (int e = 0; e < 4; e++) lanes[l]->d[e] += d[l / 4 + e / 2 * 8][l % 4 * 2 + e % 2];
}

}  // namespace

void ldmatrix(u32* registers, const void* row, bool transposed, int line) {
  if (watching) watch(row, 16, false);
  Row slot{(const f16*)row, registers};
  rendezvous(&slot, transposed ? spread_rows<true> : spread_rows<false>, line);
}

void mma(float* d, const u32* a, const u32* b, int terms, int line) {
  Fragments slot{d, a, b};
  rendezvous(&slot, terms == 16 ? multiply<16> : multiply<8>, line);
}

}  // namespace emulator
