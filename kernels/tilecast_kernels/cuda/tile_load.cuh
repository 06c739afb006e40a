// Copy a tile's source rows to shared memory as they are.

// Only a tile at an end of the buffer has chunks that may hang over it.
template <bool AT_END>
DEVICE void load_rows(const Tile& tile, const char* src, Offset origin, const Arguments& args) {
  constexpr u32 STRIDE = SRC_LANES * CHUNK;
  constexpr bool EVEN_STEPS = STRIDE % (1 << SKEW) == 0;
  each_item<THREADS, SRC_ROWS * SRC_LANES, AT_END ? 1 : 8>([&](u32 item) {
    const Spot row = SrcRows::place(item / SRC_LANES);
    const i32 nbytes = SrcEnds::length(row, tile.valid) * sizeof(Src);
    const Offset start = origin + SrcRows::offset<Offset>(item / SRC_LANES, args.src_strides);
    const i32 lead = SRC_ON_SECTORS ? 0 : (u64(src) + start) % SECTOR;
    const i32 first = i32(item % SRC_LANES * CHUNK) - lead;
    const i32 room = nbytes ? nbytes - first : 0;
#pragma unroll(AT_END ? 1 : 16)
    for (i32 done = 0; done != SRC_STEPS * STRIDE; done += STRIDE) {
      next_round();
      const bool wanted =
          SRC_ON_SECTORS ? first + done < nbytes : done < room && (done || first > -i32(CHUNK));
      const i64 from = i64(start + first) + done;
      char* const to = EVEN_STEPS ? tile.at(row.shared + first) + skewed(done)
                                  : tile.at(row.shared + first + done);
      if (!AT_END || (from >= 0 && from + CHUNK <= args.src_nbytes)) {
        start_copy_if(wanted, to, src + from);
      } else if (!SRC_ALIGNED && wanted) {
#pragma unroll 1
        for (u32 k = 0; k < CHUNK; k += sizeof(Src))
          if (u64(from + k) < u64(args.src_nbytes))
            store_shared(to + k, load_global<Src>(src + (from + k)));
      }
    }
  });
}
