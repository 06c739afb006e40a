// A thread to an element: for nests with no run to speak of on one side, and for tiny tensors.

struct Arguments {
  Grid<AXES, LIMITS> grid;
  u64 points;
};

extern "C" __global__ void __launch_bounds__(THREADS)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  const u64 point = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (point >= args.points) return;
  const auto origin = locate(args.grid, point);
  bool data = true, written = true;
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    data &= origin.valid[b] > 0;
    written &= origin.written[b] > 0;
  }
  if (written)
    store_global(dst + origin.dst, data ? convert(load_global<Src>(src + origin.src)) : Dst(0));
}
