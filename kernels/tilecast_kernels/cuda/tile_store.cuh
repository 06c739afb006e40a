// Gather a tile's target rows from shared memory, cast them and store them.

// A target row: `head` elements up to a sector boundary, a `body` of whole sectors, and the rest.
struct Row {
  Spot spot;
  Offset start;
  u32 length, head, body;

  DEVICE Row(u32 index, const Tile& tile, const char* dst, const Arguments& args) {
    spot = DstRows::place(index);
    start = DstRows::offset<Offset>(index, args.dst_strides);
    length = DstEnds::length(spot, tile.written);
    head = DST_ALIGNED ? 0 : u32(0 - (u64(dst) + start)) % SECTOR / sizeof(Dst);
    body = DST_ALIGNED ? length : (most(length, head) - head) / PER_SECTOR * PER_SECTOR;
  }
  DEVICE Offset offset(u32 column) const { return start + Offset(column * sizeof(Dst)); }
};

// DST_LANES neighbouring threads share a row, the next ones take the next row, and DST_PARTS such
// sets of threads lie side by side. Each thread then steps along its row.
template <u32 UNROLL, class Work>
DEVICE void each_chunk(const Tile& tile, const char* dst, const Arguments& args, Work work) {
  constexpr u32 PER_PART = DST_ROWS * DST_LANES, STRIDE = DST_PARTS * DST_LANES * PER_CHUNK;
  constexpr u32 ROW_UNROLL = UNROLL > DST_STEPS ? UNROLL / DST_STEPS : 1;
  each_item<THREADS, DST_PARTS * PER_PART, ROW_UNROLL>([&](u32 item) {
    const Row row(item / DST_LANES % DST_ROWS, tile, dst, args);
    const u32 first = (item / PER_PART * DST_LANES + item % DST_LANES) * PER_CHUNK;
#pragma unroll UNROLL
    for (u32 done = 0; done != DST_STEPS * STRIDE; done += STRIDE) {
      next_round();
      if (first + done < row.body) work(row, row.head + first + done);
    }
  });
}

// Calls `take(k, element, spot)` for the chunk that starts at column `first`, a grain at a time.
template <class Take> DEVICE void gather(const Tile& tile, const Row& row, u32 first, Take take) {
  const auto spot = [](const Spot& from, u32 first, u32 k) {
    return Columns::column<DST_ALIGNED ? PER_CHUNK : GRAIN>(from, first, k);
  };
#pragma unroll
  for (u32 k = 0; k < PER_CHUNK; k += GRAIN) {
    if (!tile.is_loaded(spot(row.spot, first, k))) continue;
    // Where all chunks have one pattern, the compiler folds it into the load instructions.
    const i32 distance = skewed(LEAD_IN + spot({}, 0, k).shared) - skewed(LEAD_IN);
    const char* const from = ONE_PATTERN ? tile.element(spot(row.spot, first, 0)) + distance
                                         : tile.element(spot(row.spot, first, k));
    const auto grain = load_shared<Pack<Src, GRAIN>>(from);
#pragma unroll
    for (u32 g = 0; g < GRAIN; ++g) {
      const Spot here = spot(row.spot, first, k + g);
      if (tile.is_loaded(here)) take(k + g, grain.get(g), here);
    }
  }
}

DEVICE void store_element(const Tile& tile, char* dst, const Row& row, u32 column) {
  const Spot spot = Columns::column<1>(row.spot, column, 0);
  const bool data = tile.holds_data<PADDED_LIMITS>(spot);
  store_global(dst + row.offset(column),
               data ? tile.cast(load_shared<Src>(tile.element(spot)), spot) : Dst(0));
}

DEVICE void store_bodies(const Tile& tile, char* dst, const Arguments& args) {
  each_chunk<DST_UNROLL>(tile, dst, args, [&](const Row& row, u32 first) {
    Pack<Dst, PER_CHUNK> chunk = {};
    gather(tile, row, first, [&](u32 k, Src element, const Spot& spot) {
      chunk.set(k, tile.unless_padding(spot, tile.cast(element, spot)));
    });
    store_global(dst + row.offset(first), chunk);
  });
}

// A thread that meets a NaN stores its chunks a second time: see quick.cuh.
template <class Encoder>
DEVICE void store_bodies_quickly(const Tile& tile, char* dst, const Arguments& args) {
  bool met_nan = false;
  each_chunk<DST_UNROLL>(tile, dst, args, [&](const Row& row, u32 first) {
    f32 values[PER_CHUNK * VALUES] = {};
    gather(tile, row, first, [&](u32 k, Src element, const Spot& spot) {
#pragma unroll
      for (u32 half = 0; half < VALUES; ++half) {
        const Value bits = Value(element >> (half * 8 * sizeof(Src) / VALUES));
        values[k * VALUES + half] = tile.unless_padding(spot, quick_value(bits, tile.terms(spot)));
      }
    });
#pragma unroll
    for (u32 k = 0; k < PER_CHUNK * VALUES; k += 2)
      met_nan = either_is_nan(values[k], values[k + 1], met_nan);
    Pack<u32, 4> chunk;
#pragma unroll
    for (u32 k = 0; k < 4; ++k) chunk.words[k] = Encoder::word(values + k * Encoder::PER_WORD);
    store_global(dst + row.offset(first), chunk);
  });
  if (!met_nan) return;
  each_chunk<1>(tile, dst, args, [&](const Row& row, u32 first) {
#pragma unroll 1
    for (u32 k = 0; k < PER_CHUNK; ++k) store_element(tile, dst, row, first + k);
  });
}

// The parts of sectors at both ends of each row, a lane to an element.
DEVICE void store_ends(const Tile& tile, char* dst, const Arguments& args) {
  each_item<THREADS, DST_ROWS * PER_SECTOR, 2>([&](u32 item) {
    const Row row(item / PER_SECTOR, tile, dst, args);
#pragma unroll 1
    for (u32 slot = item % PER_SECTOR; slot < row.length - row.body; slot += PER_SECTOR)
      store_element(tile, dst, row, slot < row.head ? slot : slot + row.body);
  });
}

template <class Encoder>
DEVICE void store_rows(const Tile& tile, char* dst, const Arguments& args) {
  if constexpr (Encoder::PER_WORD && !LOOKS_UP) store_bodies_quickly<Encoder>(tile, dst, args);
  else store_bodies(tile, dst, args);
  if constexpr (!DST_ALIGNED) store_ends(tile, dst, args);
}
