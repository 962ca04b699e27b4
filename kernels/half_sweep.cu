// One layer given its neighbours: the products, then a draw, a mean or a score, in one kernel.
// Neither fields nor random numbers reach global memory, except the fields that sites.cu finishes.
#include "tile.cuh"
#include "units.cuh"

// The residual goes first: tensor cores truncate, and would drop it from a sum that is already large.
DEV void add_inputs(Tile& tile, const HalfSweep& job) {
#pragma unroll 1
  for (int rounded = 0; rounded < 2; rounded++) {
    const Matrix& below = rounded ? job.below.weights : job.below.residual;
    const Matrix& above = rounded ? job.above.weights : job.above.residual;
    if (below.data) tile.add_product<ALONG, DOWN>(job.below.state, below);
    if (above.data) tile.add_product<ALONG, ALONG>(job.above.state, above);
  }
}

// Most launches end here. With no branch in the loop, the Philox rounds of several rows overlap.
DEV void draw_binary(const Tile& tile, const HalfSweep& job, Units units, Time now) {
  if (units.count <= 0) return;
  units.kind = BERNOULLI;
  const int end = min(tile.bottom(), job.layer.state.rows);
#pragma unroll 2
  for (int row = tile.own_row(); row < end; row += ROWS_AT_ONCE) {
    const Dice dice(job.noise, now, job.layer.index, row);
    const Quad drawn = units.draw(tile.quad(row), beta_at(job.beta, row, now.step), dice);
    store_quad(job.layer.state, row, units.first, drawn);
  }
}

// This quad's part of -F, or of the step in the log weight. It is taken before the state is redrawn.
DEV float score(const HalfSweep& job, const Units& units, const Quad& input, int row, u32 step) {
  const float beta = beta_at(job.beta, row, step);
  if (job.task == SCORE && job.summed) return units.log_normaliser(input, beta);
  if (job.task == SCORE) return units.log_weight(load_quad(job.layer.state, row, units.first), beta);
  const float next = beta_at(job.beta, row, step + 1);
  if (job.summed) return units.summed_gain(input, beta, next);
  return units.kept_gain(load_quad(job.layer.state, row, units.first), beta, next);
}

DEV void write(const HalfSweep& job, const Units& units, const Quad& input, int row, Time now) {
  const Matrix& state = job.layer.state;
  const float beta = beta_at(job.beta, row, now.step + (job.task == ANNEAL));
  if (job.fields) {
    Quad fields;
    EACH(i) fields[i] = units.field(i, input[i], beta);
    store_quad(job.fields + u64(row) * state.pitch + units.first, fields);
  } else if (job.task == AVERAGE) {
    store_quad(state, row, units.first, units.mean(input));
  } else if (job.task != SCORE) {
    Quad drawn = units.draw(input, beta, Dice(job.noise, now, job.layer.index, row));
    if (job.clamp.data)
      drawn = keep_clamped(drawn, load_quad(state, row, units.first), load_quad(job.clamp, row, units.first));
    store_quad(state, row, units.first, drawn);
  }
}

KERNEL half_sweep(JOB HalfSweep job) {
  const Matrix& state = job.layer.state;
  Tile tile(state.width);
  // Asked for before the products, so that nothing waits for memory after them.
  const Units units = units_of(job.layer, tile.own_column());
  const Time now = read(job.noise.clock);
  add_inputs(tile, job);
  tile.publish();
  if (job.task == DRAW && units.kind == BERNOULLI && !job.clamp.data)
    return draw_binary(tile, job, units, now);

#pragma unroll 1
  for (int row = tile.own_row(); row < tile.bottom(); row += ROWS_AT_ONCE) {
    float part = 0.f;
    if (holds(state, row, units.first)) {
      const Quad input = tile.quad(row);
      if (job.scores) part = score(job, units, input, row, now.step);
      write(job, units, input, row, now);
    }
    if (!job.scores) continue;
    part = tile.sum_along_row(part);
    if (tile.leads_row() && row < state.rows) {
      double& slot = job.scores[u64(tile.column_slot) * state.rows + row];
      slot = job.task == ANNEAL ? slot + part : part;
    }
  }
}
