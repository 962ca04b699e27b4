// The tensor-core tile loop. A block of four warps computes TILE_ROWS x TILE_COLUMNS sums of products.
//
// Operands stream through STAGES buffers of shared memory, DEPTH terms at a time. In a small tile each
// warp covers the whole tile and takes a quarter of the terms; otherwise it takes a quarter of the tile.
// The sums then pass through shared memory, so that an epilogue sees plain quads and not fragments.
#pragma once
#include "common.cuh"

constexpr int WARPS_ACROSS = SPLITS == 1 ? 2 : 1;
constexpr int WARP_ROWS = TILE_ROWS / WARPS_ACROSS, WARP_COLUMNS = TILE_COLUMNS / WARPS_ACROSS;
constexpr int STAGE_HALVES = (TILE_ROWS + TILE_COLUMNS) * DEPTH;
constexpr int SUMS_PITCH = TILE_COLUMNS + 8;  // puts a fragment's rows in different banks
constexpr int SUMS_FLOATS = SPLITS * TILE_ROWS * SUMS_PITCH;
constexpr int QUADS_ACROSS = TILE_COLUMNS / 4, ROWS_AT_ONCE = THREADS / QUADS_ACROSS;

static_assert(THREADS == 32 * SPLITS * WARPS_ACROSS * WARPS_ACROSS);
static_assert(STAGES * STAGE_HALVES * sizeof(f16) <= SHARED_BYTES);
static_assert(SUMS_FLOATS * sizeof(float) <= SHARED_BYTES);

#if __CUDA_ARCH__ >= 800
DEV void fetch_chunk(f16* to, const f16* from, bool inside) { cp_async(to, from, inside ? 16 : 0); }
DEV void end_stage() { cp_async_commit(); }
DEV void await_oldest_stage() { cp_async_wait<STAGES - 2>(); }
#else
DEV void fetch_chunk(f16* to, const f16* from, bool inside) {
  store(to, inside ? load<uint4>(from) : make_uint4(0, 0, 0, 0));
}
DEV void end_stage() {}
DEV void await_oldest_stage() {}
#endif

// Whether the terms of a sum lie along an operand's rows or down its columns.
enum Terms { ALONG, DOWN };

// One operand's part of a stage: EXTENT rows or columns of the tile by DEPTH terms, laid as in its matrix.
template <int EXTENT, Terms TERMS>
struct Panel {
  static constexpr int ROWS = TERMS == DOWN ? DEPTH : EXTENT, COLUMNS = TERMS == DOWN ? EXTENT : DEPTH;
  static constexpr int CHUNKS = COLUMNS / 8, SWIZZLE = CHUNKS < 8 ? CHUNKS : 8, PASS = THREADS / CHUNKS;
  static_assert(ROWS % PASS == 0 && PASS % 8 == 0);

  // This thread's first chunk of the next stage, and how much of the matrix lies beyond it.
  const f16* next;
  int pitch, rows_left, columns_left;

  DEV Panel(const Matrix& matrix, int first) : pitch(matrix.pitch) {
    const int row = (TERMS == DOWN ? 0 : first) + threadIdx.x / CHUNKS;
    const int column = (TERMS == DOWN ? first : 0) + threadIdx.x % CHUNKS * 8;
    next = at(matrix, row, column);
    rows_left = matrix.rows - row;
    columns_left = matrix.width - column;
  }

  // The 16-byte chunks of a row are permuted, so that eight rows' chunks fill all 32 banks.
  static DEV int offset(u32 row, u32 chunk) {
    return row * COLUMNS + 8 * (chunk ^ row * SWIZZLE / 8 % SWIZZLE);
  }

  // Whatever lies outside the matrix is not read, and arrives as zeros.
  DEV void fetch(f16* panel) {
    f16* to = panel + offset(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS);
    const int rows = columns_left > 0 ? rows_left : 0;
    UNROLL for (u32 row = 0; row < ROWS; row += PASS)
        fetch_chunk(to + row * COLUMNS, next + u64(row) * u32(pitch), int(row) < rows);
    next += TERMS == DOWN ? u64(DEPTH) * u32(pitch) : DEPTH;
    (TERMS == DOWN ? rows_left : columns_left) -= DEPTH;
  }

  // This lane's row in a warp's first fragment. A fragment is four 8 x 8 matrices, in the order that mma
  // wants of its first or its second operand: any other order would cost register moves.
  static DEV u32 lane_offset(int first, bool second) {
    const int row = lane() % 8, low = lane() / 8 % 2, high = lane() / 16;
    const int outer = second ? high : low, inner = second ? low : high;
    return TERMS == DOWN ? offset(8 * inner + row, first / 8 + outer)
                         : offset(first + 8 * outer + row, inner);
  }

  // The fragment that lies `beyond` rows or columns of the tile, and `term` terms, from the first.
  // Under the swizzle, a step along a row is an exclusive or.
  static DEV void fragment(u32 (&r)[4], const f16* panel, u32 first, u32 beyond, u32 term) {
    if (TERMS == DOWN)
      ldmatrix_transposed(r, panel + (first ^ beyond) + term * COLUMNS);
    else
      ldmatrix(r, panel + (first ^ term) + beyond * COLUMNS);
  }
};

struct Tile {
  int row_slot, column_slot;  // which tile this is
  float sums[WARP_ROWS / 16][WARP_COLUMNS / 8][4] = {};

  DEV explicit Tile(int width) {
    const u32 across = ceil_div(width, TILE_COLUMNS);
    row_slot = blockIdx.x / across;
    column_slot = blockIdx.x % across;
  }

  DEV int top() const { return row_slot * TILE_ROWS; }
  DEV int left() const { return column_slot * TILE_COLUMNS; }
  static DEV int split() { return warp() % SPLITS; }
  static DEV int warp_top() { return warp() / SPLITS / WARPS_ACROSS * WARP_ROWS; }
  static DEV int warp_left() { return warp() / SPLITS % WARPS_ACROSS * WARP_COLUMNS; }

  static DEV f16* stage(u32 n) { return reinterpret_cast<f16*>(shared_memory()) + n % STAGES * STAGE_HALVES; }

  // sums[row][column] += the sum over terms of a[row, term] * b[column, term].
  template <Terms A_TERMS, Terms B_TERMS>
  DEV void add_product(const Matrix& a, const Matrix& b) {
    Panel<TILE_ROWS, A_TERMS> a_panel(a, top());
    Panel<TILE_COLUMNS, B_TERMS> b_panel(b, left());
    const int terms = A_TERMS == DOWN ? a.rows : a.width, count = ceil_div(terms, DEPTH);
    const auto fetch = [&](int n) {
      if (n < count) {
        a_panel.fetch(stage(n));
        b_panel.fetch(stage(n) + TILE_ROWS * DEPTH);
      }
      end_stage();
    };
#pragma unroll 1
    for (int n = 0; n < STAGES - 1; n++) fetch(n);
#pragma unroll 1
    for (int n = 0; n < count; n++) {
      await_oldest_stage();
      __syncthreads();  // stage n has arrived for all, and all have left stage n - 1
      fetch(n + STAGES - 1);
      multiply<decltype(a_panel), decltype(b_panel)>(stage(n), terms - n * DEPTH);
    }
    __syncthreads();  // the stages are free for their next use
  }

  template <class A, class B>
  DEV void multiply(const f16* panels, int terms) {
    const u32 a_first = A::lane_offset(warp_top(), false), b_first = B::lane_offset(warp_left(), true);
    UNROLL for (int step = 0; step < DEPTH; step += 16 * SPLITS) {
      const int term = step + 16 * split();
      // Narrow layers skip their padding. The large tile never serves those, and is better unbranched.
      if (TILE_ROWS < 128 && term >= terms) break;
      u32 a[WARP_ROWS / 16][4], b[WARP_COLUMNS / 16][4];
      FOR(i, WARP_ROWS / 16) {
        A::fragment(a[i], panels, a_first, 16 * i, term);
      }
      FOR(j, WARP_COLUMNS / 16) {
        B::fragment(b[j], panels + TILE_ROWS * DEPTH, b_first, 16 * j, term);
      }
      FOR(i, WARP_ROWS / 16) {
        FOR(j, WARP_COLUMNS / 8) {
          mma(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  DEV void scale(float factor) {
    FOR(i, WARP_ROWS / 16)
      FOR(j, WARP_COLUMNS / 8)
        EACH(e) sums[i][j][e] *= factor;
  }

  static DEV float* shared_sum(int split, int row, int column) {
    return reinterpret_cast<float*>(shared_memory()) + (split * TILE_ROWS + row) * SUMS_PITCH + column;
  }

  // Ends the products. From here on a thread owns the quads at `own_column` in every ROWS_AT_ONCE-th row.
  DEV void publish() const {
    float* corner = shared_sum(split(), warp_top() + lane() / 4, warp_left() + lane() % 4 * 2);
    FOR(i, WARP_ROWS / 16)
      FOR(j, WARP_COLUMNS / 8) {
        const float (&sum)[4] = sums[i][j];
        store(corner + 16 * i * SUMS_PITCH + 8 * j, make_float2(sum[0], sum[1]));
        store(corner + (16 * i + 8) * SUMS_PITCH + 8 * j, make_float2(sum[2], sum[3]));
      }
    __syncthreads();
  }

  DEV int own_row() const { return top() + threadIdx.x / QUADS_ACROSS; }
  DEV int own_column() const { return left() + threadIdx.x % QUADS_ACROSS * 4; }
  DEV int bottom() const { return top() + TILE_ROWS; }
  static DEV bool leads_row() { return threadIdx.x % QUADS_ACROSS == 0; }
  static DEV float sum_along_row(float value) { return sum_over_lanes<1, QUADS_ACROSS>(value); }

  DEV Quad quad(int row) const {
    const float* first = shared_sum(0, row - top(), own_column() - left());
    Quad total = load_quad(first);
    UNROLL for (int s = 1; s < SPLITS; s++) total = total + load_quad(first + s * TILE_ROWS * SUMS_PITCH);
    return total;
  }
};
