// The statistics of single units, <x>, -<x^2> / 2 and the positive mean: the first part of an update.
// A block sums COLUMNS columns over all rows, in a fixed order.
#include "common.cuh"

constexpr int ACROSS = COLUMNS / 4, ROWS_AT_ONCE = THREADS / ACROSS, WARPS = THREADS / 32;
enum Sum { POSITIVE, NEGATIVE, POSITIVE_SQUARES, NEGATIVE_SQUARES, SUMS };
static_assert(SUMS * WARPS * COLUMNS * sizeof(float) <= SHARED_BYTES);

DEV float* partial(Sum sum, int warp) {
  return reinterpret_cast<float*>(shared_memory()) + (sum * WARPS + warp) * COLUMNS;
}

DEV void sum_own_rows(const Matrix& phase, Sum plain, Sum squared) {
  const int first_row = threadIdx.x / ACROSS, offset = threadIdx.x % ACROSS * 4;
  const int column = blockIdx.x * COLUMNS + offset;
  Quad total = {}, squares = {};
  if (column < phase.width) {
#pragma unroll 8
    for (int row = first_row; row < phase.rows; row += ROWS_AT_ONCE) {
      const Quad x = load_quad(phase, row, column);
      total = total + x;
      EACH(i) squares[i] += x[i] * x[i];
    }
  }
  EACH(i) {
    total[i] = sum_over_lanes<ACROSS, 32>(total[i]);
    squares[i] = sum_over_lanes<ACROSS, 32>(squares[i]);
  }
  if (lane() >= ACROSS) return;
  store_quad(partial(plain, warp()) + offset, total);
  store_quad(partial(squared, warp()) + offset, squares);
}

DEV float column_total(Sum sum) {
  float total = 0.f;
  FOR(w, WARPS) total += partial(sum, w)[threadIdx.x];
  return total;
}

KERNEL moments(JOB Learners job) {
  const Learner& layer = job.layers[blockIdx.y];
  const int left = blockIdx.x * COLUMNS, column = left + threadIdx.x;
  if (left >= layer.positive.width) return;
  sum_own_rows(layer.positive, POSITIVE, POSITIVE_SQUARES);
  sum_own_rows(layer.negative, NEGATIVE, NEGATIVE_SQUARES);
  __syncthreads();
  if (threadIdx.x >= COLUMNS || column >= layer.positive.width) return;
  const float batch_size = job.rule.batch_size, chains = job.rule.chains;
  const float mean = column_total(POSITIVE) / batch_size;
  layer.mean[column] = mean;
  layer.bias.gradient[column] = mean - column_total(NEGATIVE) / chains;
  if (float* gradient = layer.precision.gradient)
    gradient[column] =
        0.5f * (column_total(NEGATIVE_SQUARES) / chains - column_total(POSITIVE_SQUARES) / batch_size);
}
