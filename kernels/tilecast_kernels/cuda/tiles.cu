// A block moves one tile. It copies the tile's source rows to shared memory as they are, and then
// gathers, casts and stores its target rows. Both sides move aligned 16-byte chunks, wherever a
// row starts. tiles.py defines the constants and the row types.

constexpr u32 CHUNK = 16, SECTOR = 32;
constexpr u32 PER_CHUNK = CHUNK / sizeof(Dst), PER_SECTOR = SECTOR / sizeof(Dst);

struct Arguments {
  Grid<AXES, LIMITS> grid;
  i64 src_nbytes, tile_reach, src_strides[ROW_LOOPS], dst_strides[ROW_LOOPS];
};

// A gap after every 2^SKEW bytes spreads a column over the banks.
DEVICE u32 skewed(u32 offset) { return SKEW ? offset + (offset >> SKEW) * CHUNK : offset; }

struct Tile {
  char* shared;
  // Shared offsets equal source addresses modulo 16, so that chunks are aligned in both.
  u32 phase;
  i32 valid[LIMITS], written[LIMITS];

  DEVICE char* at(u32 offset) const { return shared + skewed(phase + offset); }

  DEVICE Dst finish(Src value, const Place<LIMITS>& place) const {
    bool data = true;
#pragma unroll
    for (u32 b = 0; b < LIMITS; ++b)
      if (PADDED_LIMITS >> b & 1) data &= i32(place.position[b]) < valid[b];
    const Dst result = convert(value);
    return data ? result : Dst(0);
  }
};

// Only a tile at an end of the buffer has chunks that may hang over it.
template <bool AT_END>
DEVICE void load_rows(const Tile& tile, const char* src, i64 origin, const Arguments& args) {
  each_item<THREADS, SRC_ROWS * SRC_CHUNKS, AT_END ? 1 : 8>([&](u32 item) {
    const auto row = SrcRows::row(item / SRC_CHUNKS, args.src_strides);
    const i32 nbytes = SrcEnds::length(row, tile.valid) * sizeof(Src);
    const i64 start = origin + row.global;
    const i32 lead = SRC_ALIGNED ? 0 : (u64(src) + start) % SECTOR;
    const i32 column = i32(item % SRC_CHUNKS * CHUNK) - lead;
    if (nbytes == 0 || column >= nbytes || column + i32(CHUNK) <= 0) return;
    const i64 from = start + column;
    char* const to = tile.at(row.shared + column);
    if (!AT_END || (from >= 0 && from + CHUNK <= args.src_nbytes)) {
      start_copy(to, src + from);
    } else if (!SRC_ALIGNED) {
#pragma unroll 1
      for (u32 k = 0; k < CHUNK; k += sizeof(Src))
        if (u64(from + k) < u64(args.src_nbytes))
          store_shared(to + k, load_global<Src>(src + (from + k)));
    }
  });
}

// A target row: `head` elements up to a sector boundary, a `body` of whole sectors, and the rest.
struct Row {
  Place<LIMITS> place;
  u32 length, head, body;

  DEVICE Row(u32 index, const Tile& tile, const char* dst, const Arguments& args) {
    place = DstRows::row(index, args.dst_strides);
    length = DstEnds::length(place, tile.written);
    head = DST_ALIGNED ? 0 : u32(0 - (u64(dst) + place.global)) % SECTOR / sizeof(Dst);
    body = DST_ALIGNED ? length : (most(length, head) - head) / PER_SECTOR * PER_SECTOR;
  }
};

// LANES neighbouring threads share a row; the next ones take the next row.
DEVICE void store_bodies(const Tile& tile, char* dst, const Arguments& args) {
  constexpr u32 GROUPS = (DST_CHUNKS + LANES - 1) / LANES;
  constexpr u32 UNROLL = ONE_PATTERN || sizeof(Dst) > 1 ? 8 : 2;  // Keeps compiles short.
  each_item<THREADS, GROUPS * DST_ROWS * LANES, UNROLL>([&](u32 item) {
    const Row row(item / LANES % DST_ROWS, tile, dst, args);
    const u32 done = (item / (LANES * DST_ROWS) * LANES + item % LANES) * PER_CHUNK;
    if (done >= row.body) return;
    const u32 first = row.head + done;
    const auto place = [](const Place<LIMITS>& from, u32 first, u32 k) {
      return Columns::column<DST_ALIGNED ? PER_CHUNK : GRAIN>(from, first, k);
    };
    Pack<Dst, PER_CHUNK> chunk = {};
#pragma unroll
    for (u32 k = 0; k < PER_CHUNK; k += GRAIN) {
      // Where all chunks have one pattern, the compiler folds it into the load instructions.
      const char* const from =
          ONE_PATTERN ? tile.at(place(row.place, first, 0).shared) + skewed(place({}, 0, k).shared)
                      : tile.at(place(row.place, first, k).shared);
      const auto grain = load_shared<Pack<Src, GRAIN>>(from);
#pragma unroll
      for (u32 g = 0; g < GRAIN; ++g)
        chunk.set(k + g, tile.finish(grain.get(g), place(row.place, first, k + g)));
    }
    store_global(dst + (row.place.global + first * sizeof(Dst)), chunk);
  });
}

// The parts of sectors at both ends of each row, a lane to an element.
DEVICE void store_ends(const Tile& tile, char* dst, const Arguments& args) {
  each_item<THREADS, DST_ROWS * PER_SECTOR, 2>([&](u32 item) {
    const Row row(item / PER_SECTOR, tile, dst, args);
#pragma unroll 1
    for (u32 slot = item % PER_SECTOR; slot < row.length - row.body; slot += PER_SECTOR) {
      const u32 column = slot < row.head ? slot : slot + row.body;
      const auto place = Columns::column<1>(row.place, column, 0);
      store_global(dst + (place.global + column * sizeof(Dst)),
                   tile.finish(load_shared<Src>(tile.at(place.shared)), place));
    }
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
transfer(const char* __restrict__ src, char* __restrict__ dst, const Arguments args) {
  __shared__ Pack<u32, 4> storage[SHARED_BYTES / CHUNK];
  const auto origin = locate(args.grid, u32(blockIdx.x));
  Tile tile;
  tile.shared = (char*)storage;
  tile.phase = SRC_ALIGNED ? 0 : (u64(src) + origin.src) % CHUNK;
#pragma unroll
  for (u32 b = 0; b < LIMITS; ++b) {
    tile.valid[b] = i32(most(least(origin.valid[b], FAR), 0LL));
    tile.written[b] = i32(most(least(origin.written[b], FAR), 0LL));
  }
  if ((SRC_ALIGNED || origin.src >= CHUNK) && origin.src + args.tile_reach <= args.src_nbytes)
    load_rows<false>(tile, src, origin.src, args);
  else
    load_rows<true>(tile, src, origin.src, args);
  await_copies();
  __syncthreads();
  store_bodies(tile, dst + origin.dst, args);
  if constexpr (!DST_ALIGNED) store_ends(tile, dst + origin.dst, args);
}
