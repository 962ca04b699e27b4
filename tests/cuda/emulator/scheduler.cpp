// Runs a grid on one CPU thread: a fiber per CUDA thread, one cluster at a time.
//
// A warp runs until it meets a barrier, and only then does another start. That is a schedule which the
// hardware allows, and the one in which a missing barrier shows most often.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "runtime.h"

dim3 threadIdx, blockIdx, blockDim;

namespace emulator {
namespace {

constexpr int MOST_BLOCKS = 8, MOST_THREADS = 512, FIBERS = MOST_BLOCKS * MOST_THREADS;
constexpr size_t STACK_BYTES = (64 << 10) + 192;  // not a power of two, which would thrash the cache

struct Copy {
  void* to;
  char bytes[16];
  int group;
};

struct Fiber {
  void* context[5];
  bool started;
  int group;
  std::vector<Copy> copies;
};

struct Meeting {
  int arrived, line, epoch;
};

struct Warp {
  u32 ready;  // a bit per lane
  Meeting meeting;
  void* slots[32];
};

Fiber fibers[FIBERS];
Warp warps[FIBERS / 32];
Meeting block_meetings[MOST_BLOCKS], cluster_meeting;
char *stacks, *memories[MOST_BLOCKS], error[400];
void* host[5];
void (*kernel)(const void*);
const void* job;
int blocks, threads, first_block, cluster, current, running, finished[MOST_BLOCKS];
size_t bytes;
u64 shuffle;  // 0 to run in order

u32 random_below(u32 end) {
  shuffle = shuffle * 6364136223846793005ull + 1442695040888963407ull;
  return (shuffle >> 33) % end;
}

[[noreturn]] __attribute__((noinline)) void jump(void** context) { __builtin_longjmp(context, 1); }

void fiber_main();

// ucontext makes a system call per switch, so it only starts a fiber; later switches are plain jumps.
[[noreturn]] __attribute__((noinline)) void start(int fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = stacks + fiber * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, fiber_main, 0);
  fibers[fiber].started = true;
  setcontext(&context);
  abort();
}

int next_warp() {
  const int count = blocks * threads / 32, from = shuffle ? random_below(count) : 0;
  for (int i = 0; i < count; i++)
    if (warps[(from + i) % count].ready) return (from + i) % count;
  return -1;
}

[[noreturn]] void run_another() {
  int warp = current / 32;
  if (!warps[warp].ready) {
    warp = next_warp();
    if (warp < 0 && running) fail("deadlock: %d threads wait for others that never come", running);
    if (warp < 0) jump(host);
    blockIdx.x = first_block + warp * 32 / threads;
  }
  u32& ready = warps[warp].ready;
  const int lane = shuffle && random_below(2) ? 31 - __builtin_clz(ready) : __builtin_ctz(ready);
  ready &= ~(1u << lane);
  current = 32 * warp + lane;
  threadIdx.x = current - (blockIdx.x - first_block) * threads;
  if (!fibers[current].started) start(current);
  jump(fibers[current].context);
}

__attribute__((noinline)) void wait() {
  if (!__builtin_setjmp(fibers[current].context)) run_another();
}

void fiber_main() {
  for (;;) {
    kernel(job);
    if (!fibers[current].copies.empty()) fail("a thread ended with copies in flight");
    running--;
    finished[cluster_rank()]++;
    wait();
  }
}

// Whether this thread is the last of `expected` to arrive.
bool arrive(Meeting& meeting, int expected, int line) {
  if (meeting.arrived && meeting.line != line)
    fail("threads diverge between lines %d and %d", meeting.line, line);
  meeting.line = line;
  if (++meeting.arrived < expected) return false;
  meeting.arrived = 0;
  meeting.epoch++;
  return true;
}

void barrier(Meeting& meeting, int first, int count, int line) {
  if (arrive(meeting, count, line))
    for (int warp = first / 32; warp < (first + count) / 32; warp++) {
      if (watching) settle_banks(warp * 32 / threads, warp % (threads / 32));
      warps[warp].ready = ~0u;
    }
  wait();
}

__attribute__((noinline)) void run_cluster() {
  for (int rank = 0; rank < blocks; rank++) {
    memset(memories[rank], 0xff, bytes);  // NaN as float16, float32 and float64
    block_meetings[rank] = {};
    finished[rank] = 0;
  }
  cluster_meeting = {};
  running = blocks * threads;
  for (int warp = 0; warp < running / 32; warp++) warps[warp].ready = ~0u, warps[warp].meeting = {};
  current = 32 * next_warp();
  blockIdx.x = first_block + current / threads;
  if (!__builtin_setjmp(host)) run_another();
  if (watching) forget_cluster();
}

}  // namespace

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(error, 300, format, arguments);
  va_end(arguments);
  snprintf(error + length, 100, " [block %u, thread %u]", blockIdx.x, threadIdx.x);
  for (Fiber& fiber : fibers) fiber.started = false, fiber.copies.clear();
  jump(host);
}

int cluster_rank() { return blockIdx.x - first_block; }
size_t shared_bytes() { return bytes; }
bool on_a_stack(const void* address) { return size_t((char*)address - stacks) < FIBERS * STACK_BYTES; }

char* shared_memory(int rank) {
  if (rank < 0 || rank >= blocks) fail("there is no block %d in the cluster", rank);
  if (rank != cluster_rank() && !cluster_meeting.epoch) fail("block %d may not have started", rank);
  if (finished[rank] == threads) fail("block %d has ended", rank);
  return memories[rank];
}

int owner_of(const void* address) {
  for (int rank = 0; rank < blocks; rank++)
    if (size_t((char*)address - memories[rank]) < bytes) return rank;
  return -1;
}

Moment moment() {
  const int rank = cluster_rank();
  return {cluster, rank, int(threadIdx.x), cluster_meeting.epoch, block_meetings[rank].epoch};
}

void block_barrier(int line) {
  barrier(block_meetings[cluster_rank()], cluster_rank() * threads, threads, line);
}
void cluster_barrier(int line) { barrier(cluster_meeting, 0, blocks * threads, line); }

void rendezvous(void* slot, void (*combine)(void**), int line) {
  Warp& warp = warps[current / 32];
  warp.slots[current % 32] = slot;
  if (arrive(warp.meeting, 32, line)) {
    combine(warp.slots);
    if (watching) settle_banks(cluster_rank(), threadIdx.x / 32);
    warp.ready = ~0u;
  }
  wait();
}

// The destination is NaN from the moment that a copy starts until its thread has waited for it.
void start_copy(void* shared, const void* sixteen_bytes) {
  Fiber& fiber = fibers[current];
  fiber.copies.push_back({shared, {}, fiber.group});
  memcpy(fiber.copies.back().bytes, sixteen_bytes, 16);
  if (watching) watch(shared, 16, true);
  memset(shared, 0xff, 16);
}

void commit_copies() { fibers[current].group++; }

void await_copies(int pending) {
  Fiber& fiber = fibers[current];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.group - pending; ++copy) {
    if (watching) watch(copy->to, 16, true);
    memcpy(copy->to, copy->bytes, 16);
  }
  fiber.copies.erase(fiber.copies.begin(), copy);
}

// Returns what went wrong, or "". With a `seed`, clusters, warps and lanes run in shuffled order.
// `last`, unless 0, runs only that many clusters at the end of a huge grid.
extern "C" const char* launch(void (*entry)(const void*), const void* argument, int grid_x, int grid_y,
                              int cluster_blocks, int block_threads, int last, size_t shared, u64 seed,
                              bool watched) {
  if (!stacks)
    stacks = (char*)mmap(nullptr, FIBERS * STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  kernel = entry, job = argument, blocks = cluster_blocks, threads = block_threads, bytes = shared;
  shuffle = seed, watching = watched, blockDim = {u32(threads), 1, 1}, error[0] = 0;
  for (int rank = 0; rank < blocks; rank++)  // to the byte, so that ASan sees an overrun
    if (posix_memalign((void**)&memories[rank], 128, bytes)) abort();
  const int across = grid_x / blocks, count = across * grid_y, from = seed ? random_below(count) : 0;
  for (int i = last && last < count ? count - last : 0; i < count && !error[0]; i++) {
    cluster = seed ? (from + count - i) % count : i;
    first_block = cluster % across * blocks;
    blockIdx.y = cluster / across;
    run_cluster();
  }
  if (watching) forget_launch();
  watching = false;
  for (int rank = 0; rank < blocks; rank++) free(memories[rank]);
  return error;
}

// Device memory, which starts as NaN.
extern "C" void* allocate(size_t size) {
  void* memory;
  return posix_memalign(&memory, 256, size) ? nullptr : memset(memory, 0xff, size);
}

extern "C" void release(void* memory) { free(memory); }

}  // namespace emulator
