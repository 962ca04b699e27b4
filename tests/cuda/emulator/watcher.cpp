// Finds races, reads of shared memory that nobody wrote, and bank conflicts.
//
// A watched kernel is compiled with -fsanitize=thread, but linked to the hooks below instead of libtsan.
// Shared and global memory are both shadowed, so a race between blocks shows like one within a block.
#include <stdint.h>

#include <unordered_map>
#include <vector>

#include "runtime.h"

namespace emulator {

bool watching;

namespace {

constexpr int NOBODY = -1, SEVERAL = -2;
constexpr uintptr_t GRAIN = 2, PAGE = 512;

struct Cell {
  Moment write{NOBODY}, read{NOBODY};
};

using Shadow = std::unordered_map<uintptr_t, std::vector<Cell>>;
Shadow shared_shadow, global_shadow;

bool ordered(const Moment& before, const Moment& now) {
  if (before.cluster == NOBODY) return true;
  if (before.cluster != now.cluster) return false;
  if (before.cluster_epoch != now.cluster_epoch) return true;
  return before.rank == now.rank && (before.block_epoch != now.block_epoch || before.thread == now.thread);
}

// One moment stands for all the reads that a later write has to follow.
void add_read(Moment& reads, const Moment& now) {
  if (ordered(reads, now))
    reads = now;
  else if (reads.cluster != now.cluster)
    reads.cluster = SEVERAL;
  else if (reads.rank != now.rank)
    reads.rank = SEVERAL;
  else
    reads.thread = SEVERAL;
}

// The n-th time that each lane of a warp passes one line makes one instruction.
struct Site {
  size_t bytes;
  std::vector<uintptr_t> addresses[32];
};
std::unordered_map<int, Site> sites[8][16];
long instructions, conflicts;

// Shared memory serves 128 bytes a cycle, so wide accesses go a half or a quarter of a warp at a time.
int extra_cycles(const Site& site, size_t n) {
  const int lanes = site.bytes > 4 ? 128 / site.bytes : 32;
  int extra = 0;
  for (int first = 0; first < 32; first += lanes) {
    int depth[32] = {}, deepest = 1;
    for (int l = first; l < first + lanes; l++) {
      if (n >= site.addresses[l].size()) continue;
      const uintptr_t address = site.addresses[l][n];
      bool broadcast = false;
      for (int k = first; k < l; k++)
        broadcast |= n < site.addresses[k].size() && site.addresses[k][n] == address;
      if (!broadcast && ++depth[address / 4 % 32] > deepest) deepest++;
    }
    extra += deepest - 1;
  }
  return extra;
}

}  // namespace

void watch(const void* address, size_t bytes, bool write) {
  if (!watching || on_a_stack(address)) return;
  const bool shared = owner_of(address) >= 0;
  const Moment now = moment();
  std::vector<Cell>* page = nullptr;
  for (uintptr_t at = uintptr_t(address) / GRAIN; at * GRAIN < uintptr_t(address) + bytes; at++) {
    if (!page || at % PAGE == 0) (page = &(shared ? shared_shadow : global_shadow)[at / PAGE])->resize(PAGE);
    Cell& cell = (*page)[at % PAGE];
    const char* memory = shared ? "shared" : "global";
    if (!ordered(cell.write, now))
      fail("race in %s memory with a write by block %d", memory, cell.write.rank);
    if (write && !ordered(cell.read, now))
      fail("race in %s memory with a read by block %d", memory, cell.read.rank);
    if (!write && shared && cell.write.cluster == NOBODY) fail("read of shared memory that nobody wrote");
    write ? void(cell.write = now) : add_read(cell.read, now);
  }
}

void count_banks(const void* address, size_t bytes, int line) {
  if (owner_of(address) < 0) return;
  Site& site = sites[cluster_rank()][threadIdx.x / 32][line * 32 + bytes];
  site.bytes = bytes;
  site.addresses[threadIdx.x % 32].push_back(uintptr_t(address));
}

void settle_banks(int rank, int warp) {
  for (auto& [line, site] : sites[rank][warp]) {
    size_t count = 0;
    for (auto& lane : site.addresses) count = lane.size() > count ? lane.size() : count;
    for (size_t n = 0; n < count; n++) instructions++, conflicts += extra_cycles(site, n);
    for (auto& lane : site.addresses) lane.clear();
  }
}

void forget_cluster() {
  for (int rank = 0; rank < 8; rank++)
    for (int warp = 0; warp < 16; warp++) settle_banks(rank, warp);
  shared_shadow.clear();
}

void forget_launch() { global_shadow.clear(); }

extern "C" {

long shared_instructions() { return instructions; }
long bank_conflicts() { return conflicts; }

#define HOOKS(bytes)                                                       \
  void __tsan_read##bytes(void* address) { watch(address, bytes, false); } \
  void __tsan_write##bytes(void* address) { watch(address, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16) void __tsan_read_range(void* address, size_t bytes) {
  watch(address, bytes, false);
}
void __tsan_write_range(void* address, size_t bytes) { watch(address, bytes, true); }
void __tsan_init() {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
}

}  // namespace emulator
