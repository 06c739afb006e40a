// A thread to an element: for nests with no run to speak of on one side, and for tiny tensors.
// It does one task at a time. To FIND, it is given a nest with one point for each group.

struct Arguments {
  Grid<AXES, LIMITS, TERMS> grid;
  u64 points;
  Operands<TERMS> operands;
};

extern "C" __global__ void __launch_bounds__(THREADS)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  const u64 point = u64(blockIdx.x) * THREADS + threadIdx.x;
  if (point >= args.points) return;
  const auto origin = locate<i64>(args.grid, point);
  bool data = true, written = true;
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    data &= origin.valid[b] > 0;
    written &= origin.written[b] > 0;
  }
  const auto operands = args.operands.advanced(origin.operands);
  char* const extremes = operands.at[TERMS];
  if (!data) {
    if (CAST && written) store_global(dst + origin.dst, Dst(0));
  } else if constexpr (CAST) {
    const Src element = load_global<Src>(src + origin.src);
    store_global(dst + origin.dst, convert(element, load_terms(operands)));
  } else if constexpr (MEASURE) {
    Survey<Value> survey;
    survey.take(load_global<Pack<Value, VALUES>>(src + origin.src));
    raise_extremes(extremes, survey.extremes<EXTREMES>());
  } else {
    find_terms(load_global<Extremes<EXTREMES>>(extremes), load_given(operands), operands);
  }
}
