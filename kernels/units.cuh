// The mathematics of Bernoulli and Gaussian units, for the tiled and the resident path alike.
#pragma once
#include "random.cuh"

DEV float beta_at(const Beta& beta, int row, u32 step) {
  return beta.values ? beta.values[beta.per_step ? step : row] : 1.f;
}

DEV float blend(float model, float base, float beta) { return beta * model + (1.f - beta) * base; }
DEV float softplus(float x) { return fmaxf(x, 0.f) + log1pf(__expf(-fabsf(x))); }

// Four neighbouring units. `input` is the weighted sum of their neighbours' states.
struct Units {
  Kind kind;
  int first;
  int count;  // units from here to the layer's end; those past it are padding, and stay zero
  float gain;
  Quad bias, base_bias, precision, base_precision;

  DEV float field(int i, float input, float beta) const {
    return blend(bias[i] + gain * input, base_bias[i], beta);
  }

  DEV float precision_at(int i, float beta) const { return blend(precision[i], base_precision[i], beta); }

  DEV Quad mean(const Quad& input) const {
    Quad x;
    EACH(i) {
      const float f = field(i, input[i], 1.f);
      x[i] = i >= count ? 0.f : kind == GAUSSIAN ? f / precision[i] : __fdividef(1.f, 1.f + __expf(-f));
    }
    return x;
  }

  DEV Quad draw(const Quad& input, float beta, const Dice& dice) const {
    const Quad u = dice.uniforms(first);
    Quad x;
    if (kind == GAUSSIAN) {
      const Quad angle = dice.uniforms(first, 1);
      EACH(i) {
        const float p = precision_at(i, beta), normal = sqrtf(-2.f * logf(u[i])) * cospif(2.f * angle[i]);
        x[i] = i < count ? field(i, input[i], beta) / p + normal * rsqrtf(p) : 0.f;
      }
    } else {
      // u < sigmoid(f), with no division.
      EACH(i) x[i] = (i < count) & (u[i] * __expf(-field(i, input[i], beta)) < 1.f - u[i]) ? 1.f : 0.f;
    }
    return x;
  }

  // The log of exp(-E), summed over these units' states.
  DEV float log_normaliser(const Quad& input, float beta) const {
    float total = 0.f;
    EACH(i)
      if (i < count) {
        const float f = field(i, input[i], beta), p = precision_at(i, beta);
        total += kind == GAUSSIAN ? 0.5f * (f * f / p + logf(6.283185307f / p)) : softplus(f);
      }
    return total;
  }

  // The part of -E that holds these units' state alone.
  DEV float log_weight(const Quad& x, float beta) const {
    float total = 0.f;
    EACH(i) total += x[i] * (field(i, 0.f, beta) - 0.5f * precision_at(i, beta) * x[i]);
    return total;
  }

  // What one step of annealing adds to the log weight, for units that are summed out...
  DEV float summed_gain(const Quad& input, float before, float after) const {
    return log_normaliser(input, after) - log_normaliser(input, before);
  }

  // ...and for those that are kept. Their term is linear in beta, so nothing large has to cancel.
  DEV float kept_gain(const Quad& x, float before, float after) const {
    return (after - before) * (log_weight(x, 1.f) - log_weight(x, 0.f));
  }
};

DEV Units units_of(const Layer& layer, int first) {
  const int count = layer.state.width - first;
  return {layer.kind,
          first,
          count,
          layer.gain,
          load_dense(layer.bias, first, count),
          load_dense(layer.base_bias, first, count),
          load_dense(layer.precision, first, count),
          load_dense(layer.base_precision, first, count)};
}

DEV Quad keep_clamped(Quad drawn, const Quad& old, const Quad& clamp) {
  EACH(i)
    if (clamp[i] > 0.f) drawn[i] = old[i];
  return drawn;
}
