// A binary RBM's whole chain in one launch. A cluster of BLOCKS blocks runs CHAINS chains, and keeps the
// weights in shared memory from the first sweep to the last. With BLOCKS = 1 it is one ordinary block.
//
// Units come in bands of 16, on the long side of the mma, and chains in groups of 8, on its short side.
// A block owns some visible bands, with their weights to every hidden unit, and some hidden bands:
//   1. it sends its visible bands' share of each hidden input to that band's owner;
//   2. it adds up the shares of its own hidden bands, draws them, and sends the states to every block;
//   3. it draws its own visible bands, which no other block needs.
//
// Within a band, unit 4 q + e stands at place 2 q + e % 2 + 8 (e / 2) of the weights. Then the four
// terms that mma wants from a lane are one quad of states, and one exchange between two lanes turns
// its results into quads: the same quads, with the same random numbers, as on the tiled path.
#include "units.cuh"

constexpr int GROUPS = CHAINS / 8;

#if BLOCKS > 1
#define CLUSTER __cluster_dims__(BLOCKS, 1, 1)
DEV int rank() { return cluster_rank(); }
DEV void sync_blocks() { cluster_sync(); }
DEV void* in_block(void* shared, int block) { return cluster_map(shared, block); }
#else
#define CLUSTER
DEV int rank() { return 0; }
DEV void sync_blocks() { __syncthreads(); }
DEV void* in_block(void* shared, int) { return shared; }
#endif

DEV int warps() { return blockDim.x / 32; }

// Of every band and group, a lane draws one quad of one chain.
DEV int own_chain() { return lane() % 4 * 2 + lane() / 4 % 2; }
DEV int own_quad() { return lane() / 8; }
DEV int own_row(int group) { return blockIdx.x / BLOCKS * CHAINS + 8 * group + own_chain(); }

// Where a quad of states lies among the 32 of its band and group. Neither the lanes that draw them nor
// those that multiply them meet in a bank.
DEV int state_slot(int chain, int quad) { return (4 * chain + quad) ^ chain / 4 * 2; }

// The bands of a layer that this block owns.
struct Bands {
  int all, most, first, count;

  DEV explicit Bands(const Layer& layer)
      : all(ceil_div(layer.state.width, 16)),
        most(ceil_div(all, BLOCKS)),
        first(rank() * most),
        count(max(0, min(most, all - first))) {}

  DEV int own_unit(int band) const { return 16 * (first + band) + 4 * own_quad(); }
};

// Sums a row (or, transposed, a column) of 16 x 16 blocks of weights against `bands` bands of states.
template <bool TRANSPOSED>
DEV void multiply(Quad (&inputs)[GROUPS], const uint4* weights, int stride, const uint2* states, int bands) {
  float sums[GROUPS][4] = {};
  // Transposing a block also swaps its two off-diagonal quarters.
  weights += TRANSPOSED ? lane() % 8 + lane() / 16 * 8 + lane() / 8 % 2 * 16 : lane();
  states += state_slot(lane() / 4, lane() % 4);
#pragma unroll 4
  for (int band = 0; band < bands; band++) {
    u32 a[4];
    TRANSPOSED ? ldmatrix_transposed(a, weights + band * stride) : ldmatrix(a, weights + band * stride);
    FOR(group, GROUPS) {
      const uint2 b = load<uint2>(states + (band * GROUPS + group) * 32);
      mma(sums[group], a, b.x, b.y);
    }
  }
  // A lane holds two units of two chains, and the lane four away holds the other two units.
  const bool odd = lane() / 4 % 2;
  FOR(group, GROUPS) {
    const float (&s)[4] = sums[group];
    const float low = __shfl_xor_sync(WHOLE_WARP, odd ? s[0] : s[1], 4);
    const float high = __shfl_xor_sync(WHOLE_WARP, odd ? s[2] : s[3], 4);
    inputs[group] = odd ? Quad{low, s[1], high, s[3]} : Quad{s[0], low, s[2], high};
  }
}

struct Block {
  const Resident& job;
  const Bands visible, hidden;
  // Shared memory. The host's `Residence.shared_bytes` adds up the same sizes.
  uint4* const weights;        // [visible.most][hidden.all][32]
  float* const shares;         // [BLOCKS][hidden.most][GROUPS][32] quads
  float* const biases;         // [visible.most] bands, then their base's, then [hidden.most] bands
  uint2* const visible_state;  // [visible.most][GROUPS][32]
  uint2* const hidden_state;   // [hidden.all][GROUPS][32]
  Time now;
  float before[GROUPS], beta[GROUPS];
  float gain[GROUPS] = {};  // this lane's part of the current step in the log weight

  DEV explicit Block(const Resident& job)
      : job(job),
        visible(job.visible),
        hidden(job.hidden),
        weights(reinterpret_cast<uint4*>(shared_memory())),
        shares(reinterpret_cast<float*>(weights + visible.most * hidden.all * 32)),
        biases(shares + BLOCKS * hidden.most * GROUPS * 128),
        visible_state(reinterpret_cast<uint2*>(biases + 16 * (2 * visible.most + hidden.most))),
        hidden_state(visible_state + visible.most * GROUPS * 32),
        now(read(job.noise.clock)) {}

  DEV float* share(int source, int band, int group) const {
    return shares + (((source * hidden.most + band) * GROUPS + group) * 32 + lane()) * 4;
  }

  static DEV uint2* own_state(uint2* states, int band, int group) {
    return states + (band * GROUPS + group) * 32 + state_slot(own_chain(), own_quad());
  }

  // A lane fetches 16 weights of one visible unit, and a warp two blocks.
  DEV void load_weights() const {
    const int place = lane() % 16, unit = place % 8 / 2 * 4 + place / 8 * 2 + place % 2;
    const auto chunk = [&](int row, int column) {
      return holds(job.weights, row, column) ? load<uint4>(at(job.weights, row, column))
                                             : make_uint4(0, 0, 0, 0);
    };
#pragma unroll 4
    for (int n = threadIdx.x / 16; n < visible.count * hidden.all; n += blockDim.x / 16) {
      const int row = 16 * (visible.first + n / hidden.all) + unit, column = 16 * (n % hidden.all);
      const uint4 a = chunk(row, column), b = chunk(row, column + 8);
      store(weights + 32 * n + place, make_uint4(a.x, a.z, b.x, b.z));
      store(weights + 32 * n + 16 + place, make_uint4(a.y, a.w, b.y, b.w));
    }
  }

  static DEV void load_biases(float* to, const float* from, const Bands& bands, int width) {
    for (int i = 4 * threadIdx.x; i < 16 * bands.count; i += 4 * blockDim.x)
      store_quad(to + i, load_dense(from, 16 * bands.first + i, width - 16 * bands.first - i));
  }

  DEV void load_all() const {
    const Matrix& state = job.visible.state;
    load_weights();
    load_biases(biases, job.visible.bias, visible, state.width);
    load_biases(biases + 16 * visible.most, job.visible.base_bias, visible, state.width);
    load_biases(biases + 32 * visible.most, job.hidden.bias, hidden, job.hidden.state.width);
    for (int band = warp(); band < visible.count; band += warps())
      FOR(group, GROUPS) {
        const int row = own_row(group), unit = visible.own_unit(band);
        store(own_state(visible_state, band, group),
              holds(state, row, unit) ? load<uint2>(at(state, row, unit)) : make_uint2(0, 0));
      }
  }

  DEV Units units(const Layer& layer, const Bands& bands, int band, const float* bias) const {
    const int first = bands.own_unit(band);
    return {BERNOULLI, first, layer.state.width - first, layer.gain,
            load_quad(bias + 16 * band + 4 * own_quad())};
  }

  DEV void send_shares() const {
    for (int band = warp(); band < hidden.all; band += warps()) {
      Quad inputs[GROUPS];
      multiply<true>(inputs, weights + 32 * band, 32 * hidden.all, visible_state, visible.count);
      const int owner = BLOCKS > 1 ? band / hidden.most : 0;
      FOR(group, GROUPS)
        store_quad(in_block(share(rank(), band - owner * hidden.most, group), owner), inputs[group]);
    }
  }

  DEV void draw_hidden(bool last) {
    for (int band = warp(); band < hidden.count; band += warps()) {
      const Units quad = units(job.hidden, hidden, band, biases + 32 * visible.most);
      FOR(group, GROUPS) {
        const int row = own_row(group);
        Quad input = load_quad(share(0, band, group));
        UNROLL for (int source = 1; source < BLOCKS; source++) {
          input = input + load_quad(share(source, band, group));
        }
        const uint2 drawn = pack(quad.draw(input, beta[group], Dice(job.noise, now, 1, row)));
        FOR(block, BLOCKS) store(in_block(own_state(hidden_state, hidden.first + band, group), block), drawn);
        if (job.scores) gain[group] += quad.summed_gain(input, before[group], beta[group]);
        if (last && holds(job.hidden.state, row, quad.first))
          store(at(job.hidden.state, row, quad.first), drawn);
      }
    }
  }

  DEV void draw_visible(bool last) {
    for (int band = warp(); band < visible.count; band += warps()) {
      Units quad = units(job.visible, visible, band, biases);
      quad.base_bias = load_quad(biases + 16 * (visible.most + band) + 4 * own_quad());
      Quad inputs[GROUPS];
      multiply<false>(inputs, weights + 32 * band * hidden.all, 32, hidden_state, hidden.all);
      FOR(group, GROUPS) {
        const int row = own_row(group);
        uint2* state = own_state(visible_state, band, group);
        Quad drawn = quad.draw(inputs[group], beta[group], Dice(job.noise, now, 0, row));
        if (job.scores) gain[group] += quad.kept_gain(unpack(load<uint2>(state)), before[group], beta[group]);
        if (holds(job.clamp, row, quad.first))
          drawn = keep_clamped(drawn, unpack(load<uint2>(state)), load_quad(job.clamp, row, quad.first));
        store(state, pack(drawn));
        if (last && holds(job.visible.state, row, quad.first))
          store_quad(job.visible.state, row, quad.first, drawn);
      }
    }
  }

  DEV void sweep(bool last) {
    send_shares();
    if (BLOCKS > 1) sync_blocks();  // the shares have arrived; in a lone block each lane sent its own
    draw_hidden(last);
    sync_blocks();  // the hidden states have arrived, so no block touches another after its last sweep
    draw_visible(last);
    __syncthreads();  // the visible states are complete
  }
};

KERNEL CLUSTER resident(JOB Resident job) {
  const int rows = job.visible.state.rows;
  const bool annealing = job.scores;
  Block block(job);
  block.load_all();
  double log_weight[GROUPS] = {};
  FOR(group, GROUPS)
    block.beta[group] = own_row(group) < rows ? beta_at(job.beta, own_row(group), block.now.step) : 1.f;
  sync_blocks();  // every block is running and loaded

  for (int left = job.sweeps; left > 0; left--) {
    if (annealing) {
      const float next = beta_at(job.beta, 0, block.now.step + 1);
      FOR(group, GROUPS) {
        block.before[group] = block.beta[group];
        block.beta[group] = next;
        block.gain[group] = 0.f;
      }
    }
    block.sweep(left == 1);
    if (annealing)
      FOR(group, GROUPS) log_weight[group] += sum_over_lanes<8, 32>(block.gain[group]);
    block.now.step += annealing;
    block.now.sweep += !annealing;
  }
  if (!annealing || own_quad() != 0) return;
  FOR(group, GROUPS)
    if (own_row(group) < rows)
      job.scores[u64(rank() * warps() + warp()) * rows + own_row(group)] = log_weight[group];
}
