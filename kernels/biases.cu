// The last part of an update: biases, precisions and centring offsets. A warp takes one quad of units.
#include "optimiser.cuh"

DEV Quad own_share(const Pull& pull, int width, int first) {
  Quad total = {};
  for (int slot = lane(); slot < pull.slots; slot += 32)
    total = total + load_dense(pull.sums, u64(slot) * width + first, width - first);
  return total;
}

DEV void move_precision(const Parameter& precision, const Rule& rule, const Optimiser& optimiser, int first,
                        int count) {
  const Quad step = optimiser.step(precision, first, count, load_dense(precision.gradient, first, count));
  Quad value = load_dense(precision.value, first, count);
  EACH(i) {
    value[i] *= expf(step[i]);
    // Comparisons, because fminf and fmaxf would hide a NaN.
    if (value[i] < rule.least_precision) value[i] = rule.least_precision;
    if (value[i] > rule.most_precision) value[i] = rule.most_precision;
  }
  store_dense(precision.value, first, count, value);
}

KERNEL biases(JOB Learners job) {
  const Learner& layer = job.layers[blockIdx.y];
  const Rule& rule = job.rule;
  const int width = layer.positive.width, first = 4 * (blockIdx.x * (THREADS / 32) + warp());
  const int count = width - first;
  if (count <= 0) return;
  const Optimiser optimiser(rule);
  Quad pull = own_share(layer.from_below, width, first) + own_share(layer.from_above, width, first);
  EACH(i) pull[i] = sum_over_lanes<1, 32>(pull[i]);
  if (lane() != 0) return;

  Quad gradient = load_dense(layer.bias.gradient, first, count);
  Quad bias = load_dense(layer.bias.value, first, count);
  if (layer.hidden) {
    const Quad mean = load_dense(layer.mean, first, count);
    Quad offset = load_dense(layer.offset, first, count);
    EACH(i) {
      gradient[i] += rule.sparsity_cost * (rule.sparsity_target - mean[i]);
      offset[i] += rule.offset_rate * (mean[i] - offset[i]);
    }
    store_dense(layer.offset, first, count, offset);
  }
  const Quad step = optimiser.step(layer.bias, first, count, gradient);
  EACH(i) bias[i] += (rule.learn_biases ? step[i] : 0.f) - pull[i];
  store_dense(layer.bias.value, first, count, bias);
  if (layer.precision.value) move_precision(layer.precision, rule, optimiser, first, count);
}
