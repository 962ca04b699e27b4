// Categorical units, from the fields that half_sweep.cu left: a site can straddle two of its tiles.
// A thread takes one site of one row, and a warp stays within a row.
#include "random.cuh"

struct Softmax {
  const float* field;
  int size;
  float peak, total;

  DEV Softmax(const float* field, int size) : field(field), size(size), peak(field[0]), total(0.f) {
    for (int s = 1; s < size; s++) peak = fmaxf(peak, field[s]);
    for (int s = 0; s < size; s++) total += odds(s);
  }

  DEV float odds(int symbol) const { return __expf(field[symbol] - peak); }
  DEV float log_normaliser() const { return peak + logf(total); }

  DEV int choose(float u) const {
    int symbol = 0;
    for (float below = odds(0); symbol < size - 1 && below < u * total;) below += odds(++symbol);
    return symbol;
  }
};

DEV float uniform_for(const HalfSweep& job, int row, int site) {
  const Quad u = Dice(job.noise, read(job.noise.clock), job.layer.index, row).uniforms(site);
  return site & 2 ? (site & 1 ? u[3] : u[2]) : (site & 1 ? u[1] : u[0]);
}

// Returns the site's log-normaliser when the task is to score.
DEV float finish_site(const HalfSweep& job, int row, int site) {
  const Matrix& state = job.layer.state;
  const int start = job.layer.site_starts[site], size = job.layer.site_starts[site + 1] - start;
  const Softmax softmax(job.fields + u64(row) * state.pitch + start, size);
  if (job.task == SCORE) return softmax.log_normaliser();
  f16* x = at(state, row, start);
  if (job.task == AVERAGE) {
    for (int s = 0; s < size; s++) x[s] = to_f16(softmax.odds(s) / softmax.total);
  } else if (!job.clamp.data || to_float(*at(job.clamp, row, start)) <= 0.f) {
    const int chosen = softmax.choose(uniform_for(job, row, site));
    for (int s = 0; s < size; s++) x[s] = to_f16(s == chosen ? 1.f : 0.f);
  }
  return 0.f;
}

KERNEL sites(JOB HalfSweep job) {
  const int rows = job.layer.state.rows;
  const auto [row, site] = place_in_rows(32 * ceil_div(job.layer.sites, 32));
  if (row >= rows) return;
  const float part = site < job.layer.sites ? finish_site(job, row, site) : 0.f;
  if (job.task != SCORE) return;
  const float total = sum_over_lanes<1, 32>(part);
  if (lane() == 0) job.scores[u64(site / 32) * rows + row] = total;
}
