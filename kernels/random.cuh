// Counter-based random numbers: a draw depends on what is drawn, never on the thread that draws it.
#pragma once
#include "common.cuh"

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011).
DEV uint4 philox(uint4 c, u64 key) {
  u32 k0 = u32(key), k1 = u32(key >> 32);
  FOR(round, 10) {
    const u64 p0 = u64(0xD2511F53u) * c.x, p1 = u64(0xCD9E8D57u) * c.z;
    c = make_uint4(u32(p1 >> 32) ^ c.y ^ k0, u32(p1), u32(p0 >> 32) ^ c.w ^ k1, u32(p0));
    k0 += 0x9E3779B9u;
    k1 += 0xBB67AE85u;
  }
  return c;
}

// (the top 23 bits + 1/2) / 2^23, exactly, and without the slow conversion from integer to float.
DEV float uniform(u32 bits) { return __uint_as_float(0x3f800000u | bits >> 9) - (1.f - 0x1p-24f); }

// The random numbers of one layer of one chain in one sweep. A chain's number can pass 2^32, so its upper
// bits fill the quad's word from the top down. The two could meet only in a job of over 2^64 units.
struct Dice {
  u64 seed;
  u32 chain, upper_chain, step, place;

  DEV Dice(const Noise& noise, Time now, int layer, int row)
      : seed(noise.seed),
        chain(u32(noise.first_chain + row)),
        upper_chain(__brev(u32((noise.first_chain + row) >> 32)) >> 1),
        step(now.step),
        place(noise.stream << 28 | layer << 16 | now.sweep) {}

  // Uniforms for the four units from `first`. A Gaussian unit also takes one from a second `roll`.
  DEV Quad uniforms(int first, u32 roll = 0) const {
    const uint4 bits = philox(make_uint4(roll << 31 | upper_chain | first / 4, chain, step, place), seed);
    return {uniform(bits.x), uniform(bits.y), uniform(bits.z), uniform(bits.w)};
  }
};
