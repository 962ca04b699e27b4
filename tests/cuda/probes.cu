// Kernels that expose single wrappers of ptx.cuh. `job.scores` is the input, and `job.out` the output.

DEV const u32* input(const Total& job) { return reinterpret_cast<const u32*>(job.scores); }
DEV u32* output(const Total& job) { return reinterpret_cast<u32*>(job.out); }

// Six registers a lane: four of A and two of B, of which the short product takes the first halves.
KERNEL product(JOB Total job) {
  const u32* in = input(job) + 6 * lane();
  const u32 a[4] = {in[0], in[1], in[2], in[3]};
  float d[4] = {1.f, 1.f, 1.f, 1.f};
  job.slots == 16 ? mma_16x8x16(d, a, in[4], in[5]) : mma_16x8x8(d, a[0], a[1], in[4]);
  store_quad(output(job) + 4 * lane(), {d[0], d[1], d[2], d[3]});
}

// Each lane brings a row of 8 halves. The rows are stored out of order, as a swizzle does.
KERNEL matrices(JOB Total job) {
  char* row = shared_memory() + 16 * (lane() * 5 % 32);
  store(row, load<uint4>(input(job) + 4 * lane()));
  __syncthreads();
  u32 r[4];
  job.slots ? ldmatrix_transposed(r, row) : ldmatrix(r, row);
  store(output(job) + 4 * lane(), make_uint4(r[0], r[1], r[2], r[3]));
}

// Six words a lane: the counter, then the key.
KERNEL random_words(JOB Total job) {
  const u32* in = input(job) + 6 * lane();
  store(output(job) + 4 * lane(), philox(make_uint4(in[0], in[1], in[2], in[3]), u64(in[5]) << 32 | in[4]));
}
