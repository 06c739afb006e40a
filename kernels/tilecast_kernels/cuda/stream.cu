// One aligned run with no operands. The wider side moves 16 bytes a lane, and each thread has all
// its loads in flight before it stores.

struct Arguments {
  i64 src_start, size;
  Operands<TERMS> operands;
};

extern "C" __global__ void __launch_bounds__(THREADS, 4)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  constexpr u32 PER_BLOCK = ROUNDS * THREADS * WIDTH;
  const i64 start = i64(blockIdx.x) * PER_BLOCK;
  const u32 size = u32(least(args.size - start, i64(PER_BLOCK)));
  src += args.src_start + start * sizeof(Src);
  dst += start * sizeof(Dst);

  const auto load = [&](u32 pack) {
    return load_global<Pack<Src, WIDTH>>(src + pack * WIDTH * sizeof(Src));
  };
  const auto store = [&](u32 pack, const Pack<Src, WIDTH>& values) {
    Pack<Dst, WIDTH> results = {};
#pragma unroll
    for (u32 k = 0; k < WIDTH; ++k) results.set(k, convert(values.get(k), {}));
    store_global(dst + pack * WIDTH * sizeof(Dst), results);
  };

  if (size == PER_BLOCK) {
    Pack<Src, WIDTH> values[ROUNDS];
#pragma unroll
    for (u32 round = 0; round < ROUNDS; ++round)
      values[round] = load(round * THREADS + threadIdx.x);
#pragma unroll
    for (u32 round = 0; round < ROUNDS; ++round)
      store(round * THREADS + threadIdx.x, values[round]);
    return;
  }
#pragma unroll 1
  for (u32 pack = threadIdx.x; pack < size / WIDTH; pack += THREADS) store(pack, load(pack));
  const u32 last = size / WIDTH * WIDTH + threadIdx.x;
  if (last >= size) return;
  store_global(dst + last * sizeof(Dst), convert(load_global<Src>(src + last * sizeof(Src)), {}));
}
