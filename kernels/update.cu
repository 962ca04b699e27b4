// One weight matrix's gradient and step. On one card the gradient never reaches global memory; over
// several, one launch writes it, the ranks sum it, and a second launch takes the step.
//
// The tensor cores see only the states themselves. Dividing by the counts and centring follow in float32,
//   <(x - o)(y - p)> = <x y> - o <y> - (<x> - o <1>) p,
// so binary states stay exact and nothing small is ever rounded to float16.
#include "optimiser.cuh"
#include "tile.cuh"

static_assert((SUMS_FLOATS + ROWS_AT_ONCE * TILE_COLUMNS) * sizeof(float) <= SHARED_BYTES);

// Leaves -chains * <x y> in the tile: both phases share one set of accumulators.
DEV void add_phases(Tile& tile, const Update& job) {
#pragma unroll 1
  for (int negative = 0; negative < 2; negative++) {
    tile.add_product<DOWN, DOWN>(negative ? job.lower.negative : job.lower.positive,
                                 negative ? job.upper.negative : job.upper.positive);
    if (!negative) tile.scale(-job.rule.chains / job.rule.batch_size);
  }
  tile.publish();
}

// Moves all three copies of a quad of weights, and returns the step.
DEV Quad move_weights(const Update& job, const Optimiser& optimiser, int row, int column, Quad gradient) {
  const int count = job.rounded.width - column;
  const u64 index = u64(row) * job.rounded.width + column;
  Quad weights = load_dense(job.weights.value, index, count);
  EACH(i) gradient[i] -= job.rule.l2 * weights[i] + job.rule.l1 * ((weights[i] > 0.f) - (weights[i] < 0.f));
  const Quad step = optimiser.step(job.weights, index, count, gradient);
  weights = weights + step;
  store_dense(job.weights.value, index, count, weights);
  store_quad(job.rounded, row, column, weights);
  const Quad rounded = unpack(pack(weights));
  EACH(i) weights[i] -= rounded[i];
  store_quad(job.residual, row, column, weights);
  return step;
}

// Adds up the threads' shares of each column, in a fixed order.
DEV void store_column_sums(const Tile& tile, float* sums, int width, const Quad& share) {
  float* shares = reinterpret_cast<float*>(shared_memory()) + SUMS_FLOATS;
  store_quad(shares + 4 * threadIdx.x, share);
  __syncthreads();
  const int column = tile.left() + threadIdx.x;
  if (threadIdx.x >= TILE_COLUMNS || column >= width) return;
  float total = 0.f;
  FOR(r, ROWS_AT_ONCE) total += shares[r * TILE_COLUMNS + threadIdx.x];
  sums[u64(tile.row_slot) * width + column] = total;
}

KERNEL update(JOB Update job) {
  const int rows = job.rounded.rows, width = job.rounded.width;
  Tile tile(width);
  const int column = tile.own_column(), count = width - column;
  const Optimiser optimiser(job.rule);
  const Quad upper_offset = load_dense(job.upper.offset, column, count);
  const Quad upper_moment = load_dense(job.upper.bias.gradient, column, count);
  if (job.stage != STEP_ONLY) add_phases(tile, job);

  const float per_chain = -1.f / job.rule.chains;
  Quad pull_on_upper = {};
#pragma unroll 1
  for (int row = tile.own_row(); row < tile.bottom(); row += ROWS_AT_ONCE) {
    float pull_on_lower = 0.f;
    if (holds(job.rounded, row, column)) {
      const u64 index = u64(row) * width + column;
      const float offset = job.lower.offset[row];
      const float moment = job.lower.bias.gradient[row] - offset * job.rule.surplus;
      Quad gradient =
          job.stage == STEP_ONLY ? load_dense(job.weights.gradient, index, count) : tile.quad(row);
      if (job.stage != STEP_ONLY)
        EACH(i) gradient[i] = per_chain * gradient[i] - offset * upper_moment[i] - moment * upper_offset[i];
      if (job.stage == GRADIENT_ONLY) {
        store_dense(job.weights.gradient, index, count, gradient);
      } else {
        const Quad step = move_weights(job, optimiser, row, column, gradient);
        EACH(i) {
          pull_on_lower += step[i] * upper_offset[i];
          pull_on_upper[i] += step[i] * offset;
        }
      }
    }
    pull_on_lower = tile.sum_along_row(pull_on_lower);
    if (tile.leads_row() && row < rows)
      job.lower.from_above.sums[u64(tile.column_slot) * rows + row] = pull_on_lower;
  }
  store_column_sums(tile, job.upper.from_below.sums, width, pull_on_upper);
}
