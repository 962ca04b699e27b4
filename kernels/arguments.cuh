// What the host hands to a kernel: one struct, by value. The Python side reads its layouts from this
// file, so keep to one plain member per line. A member that the host leaves out is zero or null.
#pragma once

enum Kind { BERNOULLI, GAUSSIAN, CATEGORICAL };
enum Task { DRAW, AVERAGE, SCORE, ANNEAL };
enum Binarisation { DRAWN, THRESHOLDED, GREY };
enum Stage { WHOLE, GRADIENT_ONLY, STEP_ONLY };

// Row-major. The pitch is a multiple of 8, and the columns between width and pitch always hold zeros.
struct Matrix {
  f16* data;
  int rows;
  int width;
  int pitch;
};

struct Time {
  u32 step;
  u32 tick;
  u32 sweep;
};

// A graph's arguments are frozen, so what changes between its replays lives in device memory.
struct Clock {
  Time start;
  const u32* elapsed;  // a Time to add, or null
};

struct Noise {
  Clock clock;
  u64 seed;
  u64 first_chain;
  u32 stream;
};

struct Beta {
  const float* values;  // null for 1
  int per_step;         // the clock's step indexes the values, and not the row
};

struct Layer {
  Matrix state;
  const float* bias;
  const float* base_bias;  // null for zeros
  const float* precision;
  const float* base_precision;
  const int* site_starts;  // sites + 1 columns
  int sites;
  Kind kind;
  int index;
  float gain;  // on the input: 2 in the upward pass of mean field, else 1
};

struct Neighbour {
  Matrix state;
  Matrix weights;   // rounded; no data where there is no such neighbour
  Matrix residual;  // what the rounding lost; no data to use the rounded model
};

struct HalfSweep {
  Layer layer;
  Neighbour below;
  Neighbour above;
  Beta beta;
  Noise noise;
  Matrix clamp;
  float* fields;   // (rows, pitch), for categorical units only
  double* scores;  // (slots, rows): the parts of -F, or of the log weight when annealing
  Task task;
  int summed;  // the layer is summed out of the score
};

struct Resident {
  Layer visible;
  Layer hidden;
  Matrix weights;
  Beta beta;
  Noise noise;
  Matrix clamp;
  double* scores;  // (warps of a cluster, rows) when annealing, else null
  int sweeps;
};

struct Total {
  const double* scores;
  double* out;
  double sign;
  int slots;
  int rows;
  int accumulate;
};

struct Gather {
  const u8* bytes;  // the data is one of these two
  const float* floats;
  const int* order;
  Matrix out;
  Noise noise;
  Binarisation how;
};

struct Copy {
  Matrix source;
  Matrix out;
  u64 every;
};

struct Exchange {
  Matrix state;
  const double* own;
  const double* other;
  int* accepted;  // null for all but one layer
  Noise noise;
  int rungs;
  int parity;
};

struct Advance {
  u32* elapsed;
  Time by;
};

struct Rule {
  Clock clock;
  const float* schedule;
  float batch_size;
  float chains;
  float surplus;  // <1>, which is not 0 on a rank whose shares of the two phases differ
  float l1;
  float l2;
  float sparsity_target;
  float sparsity_cost;
  float offset_rate;
  float power_rate;
  float epsilon;
  float least_precision;
  float most_precision;
  int learn_biases;
};

struct Parameter {
  float* value;
  float* velocity;  // null for plain SGD
  float* power;     // null unless Adam
  float* gradient;
};

// What the weights' steps take from a layer's bias through centring, as (slots, width) partial sums.
struct Pull {
  float* sums;
  int slots;
};

struct Learner {
  Matrix positive;
  Matrix negative;
  Parameter bias;
  Parameter precision;
  float* mean;
  float* offset;
  Pull from_below;
  Pull from_above;
  int hidden;
};

// blockIdx.y picks the layer: one launch costs more than the work of several layers.
struct Learners {
  Learner layers[4];
  Rule rule;
};

struct Update {
  Learner lower;
  Learner upper;
  Parameter weights;
  Matrix rounded;
  Matrix residual;
  Rule rule;
  Stage stage;
};
