// SGD, momentum and Adam, for weights, biases and precisions alike.
#pragma once
#include "common.cuh"

struct Optimiser {
  float rate, momentum, power_rate, epsilon;

  DEV explicit Optimiser(const Rule& rule) : power_rate(rule.power_rate), epsilon(rule.epsilon) {
    const float2 row = load<float2>(rule.schedule + 2 * u64(read(rule.clock).tick));
    rate = row.x;
    momentum = row.y;
  }

  // Turns the gradient of the `count` values from `index` into their step.
  DEV Quad step(const Parameter& parameter, u64 index, int count, const Quad& gradient) const {
    Quad velocity = load_dense(parameter.velocity, index, count);
    Quad power = load_dense(parameter.power, index, count);
    Quad step;
    if (parameter.power) {
      EACH(i) {
        velocity[i] = momentum * velocity[i] + (1.f - momentum) * gradient[i];
        power[i] += power_rate * (gradient[i] * gradient[i] - power[i]);
        step[i] = __fdividef(rate * velocity[i], sqrtf(power[i]) + epsilon);
      }
    } else {
      EACH(i) {
        velocity[i] = momentum * velocity[i] + gradient[i];
        step[i] = rate * velocity[i];
      }
    }
    store_dense(parameter.velocity, index, count, velocity);
    store_dense(parameter.power, index, count, power);
    EACH(i)
      if (i >= count) step[i] = 0.f;
    return step;
  }
};
