// A block converts one tile. It copies the tile's source rows to shared memory as they are, fills
// a table with the terms that the tile needs, and then gathers, casts and stores its target rows.
// Both sides move aligned 16-byte chunks, wherever a row starts. tile_launch.py defines the
// constants and the row types, and docs/internals/cuda.md the words.

// Where every tile has the same room, the compiler may count on it.
DEVICE u32 room(Offset from_origin, u32 fixed) {
  return fixed == FAR ? kept(u32(most(least(from_origin, Offset(FAR)), Offset(0)))) : fixed;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  __shared__ Terms table[ENTRIES];
  __shared__ Dst lookup[LOOKS_UP ? ENTRIES * BYTE_VALUES : 1];
  const auto origin = locate<Offset>(args.grid, u32(blockIdx.x));
  Tile tile = {shared_memory<SHARED_BYTES, SHARED_WITH_LAUNCH>(), table, lookup};
  tile.phase = SRC_ALIGNED ? 0 : (u64(src) + origin.src) % CHUNK;
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    tile.valid[b] = room(origin.valid[b], FixedValid::at(b));
    tile.written[b] = room(origin.written[b], FixedWritten::at(b));
  }
  if (origin.src >= Offset(args.least_origin) && origin.src <= Offset(args.greatest_origin))
    load_rows<false>(tile, src, origin.src, args);
  else
    load_rows<true>(tile, src, origin.src, args);
  if constexpr (LOOKS_UP) fill_lookup(tile, origin.operands, args);
  else if constexpr (TERMS && !MEASURE) load_table(tile, origin.operands, args);
  [[maybe_unused]] const Given given = FIND ? load_given(args.operands) : Given{};
  await_copies();
  __syncthreads();
  if constexpr (MEASURE) measure_groups(tile, given, origin.operands, args);
  if constexpr (MEASURE && CAST) __syncthreads();
  if constexpr (CAST) store_rows<Encoder>(tile, dst + origin.dst, args);
}
