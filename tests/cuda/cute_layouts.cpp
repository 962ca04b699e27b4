// Prints CuTe's tables of which element each of a lane's values is: a name, then 32 lanes, per line.
#include <cstdio>
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

template <class Layout>
void print_layout(const char* name, int bits_per_value = 1) {
  std::printf("%s", name);
  for (int lane = 0; lane < 32; lane++)
    for (int value = 0; value < cute::size<1>(Layout{}); value += bits_per_value)
      std::printf(" %d", int(Layout{}(lane, value)) / bits_per_value);
  std::printf("\n");
}

int main() {
  using Long = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
  using Short = cute::MMA_Traits<cute::SM75_16x8x8_F32F16F16F32_TN>;
  using Plain = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
  using Transposed = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
  print_layout<Long::ALayout>("a16");
  print_layout<Long::BLayout>("b16");
  print_layout<Long::CLayout>("c16");
  print_layout<Short::ALayout>("a8");
  print_layout<Short::BLayout>("b8");
  print_layout<Short::CLayout>("c8");
  print_layout<Plain::SrcLayout>("from0", 16);
  print_layout<Plain::DstLayout>("to0", 16);
  print_layout<Transposed::SrcLayout>("from1", 16);
  print_layout<Transposed::DstLayout>("to1", 16);
}
