// The small kernels, which move rows or add them up.
#include "random.cuh"

DEV Quad load_bytes(const u8* from, int count) {
  u32 word = 0;
  if (count >= 4 && u64(from) % 4 == 0)
    word = load<u32>(from);
  else
    EACH(i)
      if (i < count) word |= u32(from[i]) << 8 * i;
  Quad x;
  EACH(i) x[i] = float(word >> 8 * i & 255) / 255.f;
  return x;
}

// A thread takes a quad.
KERNEL gather(JOB Gather job) {
  const auto [row, quad] = place_in_rows(ceil_div(job.out.width, 4));
  if (row >= job.out.rows) return;
  const Time now = read(job.noise.clock);
  const int first = 4 * quad, count = job.out.width - first;
  const u64 index = u64(job.order[u64(now.tick) * job.out.rows + row]) * job.out.width + first;
  Quad x = job.bytes ? load_bytes(job.bytes + index, count) : load_dense(job.floats, index, count);
  if (job.how != GREY) {
    const Quad level =
        job.how == DRAWN ? Dice(job.noise, now, 0, row).uniforms(first) : Quad{.5f, .5f, .5f, .5f};
    EACH(i) x[i] = level[i] < x[i] ? 1.f : 0.f;
  }
  store_quad(job.out, row, first, x);
}

// A thread takes 8 columns, here and in `exchange`.
KERNEL copy(JOB Copy job) {
  const auto [row, chunk] = place_in_rows(job.out.pitch / 8);
  if (row >= job.out.rows) return;
  store(at(job.out, row, 8 * chunk),
        load<uint4>(at(job.source, row * job.every % job.source.rows, 8 * chunk)));
}

// Every thread of a pair of rows comes to the same decision on its own.
KERNEL exchange(JOB Exchange job) {
  const auto [row, chunk] = place_in_rows(job.state.pitch / 8);
  const int rung = row % job.rungs;
  if (row >= job.state.rows || rung % 2 != job.parity || rung == job.rungs - 1) return;
  const double gain = (job.own[row] - job.other[row]) + (job.own[row + 1] - job.other[row + 1]);
  if (!(logf(Dice(job.noise, read(job.noise.clock), 0, row).uniforms(0)[0]) < gain)) return;
  f16 *lower = at(job.state, row, 8 * chunk), *upper = at(job.state, row + 1, 8 * chunk);
  const uint4 rising = load<uint4>(lower), falling = load<uint4>(upper);
  store(lower, falling);
  store(upper, rising);
  if (job.accepted && chunk == 0) job.accepted[row]++;
}

// A thread takes a row.
KERNEL total(JOB Total job) {
  const int row = place_in_rows(1).row;
  if (row >= job.rows) return;
  double sum = 0;
  for (int slot = 0; slot < job.slots; slot++) sum += job.scores[u64(slot) * job.rows + row];
  job.out[row] = (job.accumulate ? job.out[row] : 0) + job.sign * sum;
}

// The last node of a graph.
KERNEL advance(JOB Advance job) {
  if (threadIdx.x != 0) return;
  job.elapsed[0] += job.by.step;
  job.elapsed[1] += job.by.tick;
  job.elapsed[2] += job.by.sweep;
}
