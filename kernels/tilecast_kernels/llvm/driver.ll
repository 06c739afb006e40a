; Runs blocks through a three-stage pipeline. While the tiles of one block fill a staging buffer,
; the next block's source is prefetched and the last block's buffer is written out. The three
; advance in small turns, so that reading, shuffling and writing overlap.
; schedule.py builds the tables. Every field is 64 bits wide, and offsets count bytes.

%Job   = type { ptr, ptr, ptr, i64, i64, i64, i64 }
               ; src, dst, claims, claim count, stage size, streaming, cursor
%Claim = type { i64, i64, ptr, i64 }
               ; src offset, dst offset, its blocks and their count; an idle one ends the table
%Block = type { i64, i64, ptr }            ; src offset, dst offset, kind
%Kind  = type { ptr, i64, ptr, i64, ptr, i64, i64, i64 }
               ; strips and count, reads and count, writes and count, whether it has padding,
               ; and the length of its written runs, where the next block can carry them on
%Strip = type { ptr, ptr, i64, i64, i64, i64, i64 }
               ; tile function, its offsets, src offset, stage offset, count, src step, stage step
%Read  = type { i64, i64 }                 ; src offset, length
%Write = type { i64, i64, i64, i64 }       ; stage offset, dst offset, length, 1 if first | 2 if last

declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

define internal i64 @number(ptr %record, i64 %field) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %field
  %value = load i64, ptr %at
  ret i64 %value
}

define internal ptr @pointer(ptr %record, i64 %field) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %field
  %value = load ptr, ptr %at
  ret ptr %value
}

; `base` plus the offset in a field of `record`.
define internal ptr @offset(ptr %base, ptr %record, i64 %field) alwaysinline {
  %bytes = call i64 @number(ptr %record, i64 %field)
  %at = getelementptr i8, ptr %base, i64 %bytes
  ret ptr %at
}

define internal void @prefetch(ptr %base, i64 %bytes) alwaysinline {
  %at = getelementptr i8, ptr %base, i64 %bytes
  call void @llvm.prefetch.p0(ptr %at, i32 0, i32 2, i32 1)
  ret void
}

define internal void @prefetch_read(ptr %src, ptr %read) alwaysinline {
entry:
  %start = call ptr @offset(ptr %src, ptr %read, i64 0)
  %length = call i64 @number(ptr %read, i64 1)
  %final = sub i64 %length, 1
  %usual = icmp eq i64 %length, 256
  br i1 %usual, label %four_lines, label %line
four_lines:
  call void @prefetch(ptr %start, i64 0)
  call void @prefetch(ptr %start, i64 64)
  call void @prefetch(ptr %start, i64 128)
  call void @prefetch(ptr %start, i64 192)
  br label %exit
line:
  %done = phi i64 [ 0, %entry ], [ %next, %line ]
  call void @prefetch(ptr %start, i64 %done)
  %next = add i64 %done, 64
  %more = icmp ult i64 %next, %length
  br i1 %more, label %line, label %exit
exit:
  call void @prefetch(ptr %start, i64 %final)
  ret void
}

; The partial cache lines at the ends of a run take ordinary stores, which would stall on a miss.
define internal void @prefetch_ends(ptr %dst, ptr %write, i64 %carried, i64 %carry) alwaysinline {
  %start = call ptr @offset(ptr %dst, ptr %write, i64 1)
  %end = call ptr @offset(ptr %start, ptr %write, i64 2)
  %ends = call i64 @number(ptr %write, i64 3)
  call void @prefetch_partial(ptr %start, i64 %ends, i64 1, i64 %carried, ptr %write)
  call void @prefetch_partial(ptr %end, i64 %ends, i64 2, i64 %carry, ptr %write)
  ret void
}

define internal void @prefetch_partial(ptr %at, i64 %ends, i64 %which, i64 %carry, ptr %harmless) alwaysinline {
  %address = ptrtoint ptr %at to i64
  %within = and i64 %address, 63
  %flag = and i64 %ends, %which
  %both = mul i64 %within, %flag
  %partial = icmp ne i64 %both, 0
  %stored_here = icmp eq i64 %carry, 0
  %wanted = and i1 %partial, %stored_here
  %target = select i1 %wanted, ptr %at, ptr %harmless
  call void @prefetch(ptr %target, i64 0)
  ret void
}

define internal void @stream_line(ptr %from, ptr %to, i64 %bytes) alwaysinline {
  %line_from = getelementptr i8, ptr %from, i64 %bytes
  %line_to = getelementptr i8, ptr %to, i64 %bytes
  %line = load <8 x i64>, ptr %line_from, align 1
  store <8 x i64> %line, ptr %line_to, align 64, !nontemporal !0
  ret void
}

; What `write_out` does for a piece within a run, whose length is a multiple of four lines.
define internal void @stream_inner(ptr %staged, ptr %dst, ptr %write) alwaysinline {
entry:
  %from = call ptr @offset(ptr %staged, ptr %write, i64 0)
  %to = call ptr @offset(ptr %dst, ptr %write, i64 1)
  %length = call i64 @number(ptr %write, i64 2)
  %address = ptrtoint ptr %to to i64
  %within = and i64 %address, 63
  %back = sub i64 0, %within
  %end = add i64 %back, %length
  br label %four_lines
four_lines:
  %done = phi i64 [ %back, %entry ], [ %next, %four_lines ]
  %lines_from = getelementptr i8, ptr %from, i64 %done
  %lines_to = getelementptr i8, ptr %to, i64 %done
  call void @stream_line(ptr %lines_from, ptr %lines_to, i64 0)
  call void @stream_line(ptr %lines_from, ptr %lines_to, i64 64)
  call void @stream_line(ptr %lines_from, ptr %lines_to, i64 128)
  call void @stream_line(ptr %lines_from, ptr %lines_to, i64 192)
  %next = add i64 %done, 256
  %more = icmp slt i64 %next, %end
  br i1 %more, label %four_lines, label %exit
exit:
  ret void
}

; A piece of a run. A line belongs to the piece in which it ends. That holds across blocks too
; where one continues the other's runs: `carried` says that the bytes before this run are in the
; gap before it in `staged`, and `carry` is the run's length if its end is to go to `stage` so.
define internal void @write_out(ptr %staged, ptr %stage, ptr %dst, ptr %write, i1 %streaming, i1 %carried, i64 %carry) alwaysinline {
entry:
  %from = call ptr @offset(ptr %staged, ptr %write, i64 0)
  %to = call ptr @offset(ptr %dst, ptr %write, i64 1)
  %length = call i64 @number(ptr %write, i64 2)
  %ends = call i64 @number(ptr %write, i64 3)
  br i1 %streaming, label %split, label %cached
cached:
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %length, i1 false)
  ret void
split:
  %address = ptrtoint ptr %to to i64
  %within = and i64 %address, 63
  %back = sub i64 0, %within
  %to_line = and i64 %back, 63
  %head = call i64 @llvm.umin.i64(i64 %to_line, i64 %length)
  %is_first = trunc i64 %ends to i1
  %starts_afresh = icmp ugt i1 %is_first, %carried
  %begin = select i1 %starts_afresh, i64 %head, i64 %back
  %has_head = icmp sgt i64 %begin, 0
  br i1 %has_head, label %write_head, label %lines
write_head:
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %head, i1 false)
  br label %lines
lines:
  %done = phi i64 [ %begin, %split ], [ %begin, %write_head ], [ %next, %line ]
  %next = add i64 %done, 64
  %line_from = getelementptr i8, ptr %from, i64 %done
  %line_to = getelementptr i8, ptr %to, i64 %done
  %whole = icmp sle i64 %next, %length
  br i1 %whole, label %line, label %rest
line:
  call void @stream_line(ptr %line_from, ptr %line_to, i64 0)
  br label %lines
rest:
  %tail = sub i64 %length, %done
  %is_last = icmp uge i64 %ends, 2
  %left = icmp sgt i64 %tail, 0
  %has_tail = and i1 %is_last, %left
  br i1 %has_tail, label %place_tail, label %exit
place_tail:
  %carries = icmp ne i64 %carry, 0
  br i1 %carries, label %carry_tail, label %write_tail
carry_tail:
  %last_line = sub i64 %length, 64
  %tail_from = getelementptr i8, ptr %from, i64 %last_line
  %gap = sub i64 %last_line, %carry
  %next_piece = call ptr @offset(ptr %stage, ptr %write, i64 0)
  %tail_to = getelementptr i8, ptr %next_piece, i64 %gap
  %tail_bytes = load <8 x i64>, ptr %tail_from, align 1
  store <8 x i64> %tail_bytes, ptr %tail_to, align 1
  br label %exit
write_tail:
  call void @llvm.memcpy.p0.p0.i64(ptr %line_to, ptr %line_from, i64 %tail, i1 false)
  br label %exit
exit:
  ret void
}

; One pipeline beat: fill `stage` from block `now`, drain `staged` to block `before`.
; Returns whether the ends of the drained runs were carried on.
define internal i1 @beat(ptr %job, ptr %before, ptr %now, ptr %after, ptr %staged, ptr %stage, i1 %carried) alwaysinline {
entry:
  %src = call ptr @pointer(ptr %job, i64 0)
  %dst = call ptr @pointer(ptr %job, i64 1)
  %mode = call i64 @number(ptr %job, i64 5)
  %streaming = icmp ne i64 %mode, 0

  %now_src = call ptr @offset(ptr %src, ptr %now, i64 0)
  %now_dst = call ptr @offset(ptr %dst, ptr %now, i64 1)
  %now_kind = call ptr @pointer(ptr %now, i64 2)
  %strips = call ptr @pointer(ptr %now_kind, i64 0)
  %strip_count = call i64 @number(ptr %now_kind, i64 1)

  %after_src = call ptr @offset(ptr %src, ptr %after, i64 0)
  %after_kind = call ptr @pointer(ptr %after, i64 2)
  %reads = call ptr @pointer(ptr %after_kind, i64 2)
  %read_count = call i64 @number(ptr %after_kind, i64 3)

  %before_dst = call ptr @offset(ptr %dst, ptr %before, i64 1)
  %before_kind = call ptr @pointer(ptr %before, i64 2)
  %writes = call ptr @pointer(ptr %before_kind, i64 4)
  %write_count = call i64 @number(ptr %before_kind, i64 5)

  %carry = call i64 @carry_length(ptr %before, ptr %now)
  %carries = icmp ne i64 %carry, 0
  %next_carry = call i64 @carry_length(ptr %now, ptr %after)
  %both_carry = mul i64 %carry, %next_carry
  %has_ends = icmp eq i64 %both_carry, 0
  ; An inner piece has no mark of an end, and a first piece that was carried to is like one.
  %inner_if_streaming = select i1 %carried, i64 2, i64 1
  %inner_below = select i1 %streaming, i64 %inner_if_streaming, i64 0

  ; Each list is spread evenly: it earns its count every turn, and an entry costs `turns`.
  %most_moves = call i64 @llvm.umax.i64(i64 %read_count, i64 %write_count)
  %turns = call i64 @llvm.umax.i64(i64 %most_moves, i64 %strip_count)
  %idle = icmp eq i64 %turns, 0
  br i1 %idle, label %exit, label %try_read
try_read:
  %turns_left = phi i64 [ %turns, %entry ], [ %later_turns, %end_turn ]
  %read_record = phi ptr [ %reads, %entry ], [ %next_read, %end_turn ]
  %strip_record = phi ptr [ %strips, %entry ], [ %next_strip, %end_turn ]
  %write_record = phi ptr [ %writes, %entry ], [ %next_write, %end_turn ]
  %read_debt = phi i64 [ 0, %entry ], [ %next_read_debt, %end_turn ]
  %strip_debt = phi i64 [ 0, %entry ], [ %next_strip_debt, %end_turn ]
  %write_debt = phi i64 [ 0, %entry ], [ %next_write_debt, %end_turn ]
  %read_owed = sub i64 %read_debt, %read_count
  %read_due = icmp slt i64 %read_owed, 0
  br i1 %read_due, label %read, label %try_strip
read:
  %read_paid = add i64 %read_owed, %turns
  %read_after = getelementptr %Read, ptr %read_record, i64 1
  call void @prefetch_read(ptr %after_src, ptr %read_record)
  br label %try_strip
try_strip:
  %next_read = phi ptr [ %read_record, %try_read ], [ %read_after, %read ]
  %next_read_debt = phi i64 [ %read_owed, %try_read ], [ %read_paid, %read ]
  %strip_owed = sub i64 %strip_debt, %strip_count
  %strip_due = icmp slt i64 %strip_owed, 0
  br i1 %strip_due, label %strip, label %try_write
strip:
  call void @run_strip(ptr %now_src, ptr %stage, ptr %strip_record)
  %strip_paid = add i64 %strip_owed, %turns
  %strip_after = getelementptr %Strip, ptr %strip_record, i64 1
  br label %try_write
try_write:
  %next_strip = phi ptr [ %strip_record, %try_strip ], [ %strip_after, %strip ]
  %next_strip_debt = phi i64 [ %strip_owed, %try_strip ], [ %strip_paid, %strip ]
  %write_owed = sub i64 %write_debt, %write_count
  %write_due = icmp slt i64 %write_owed, 0
  br i1 %write_due, label %write, label %end_turn
write:
  %ends = call i64 @number(ptr %write_record, i64 3)
  %is_inner = icmp ult i64 %ends, %inner_below
  br i1 %is_inner, label %write_inner, label %write_end
write_inner:
  call void @stream_inner(ptr %staged, ptr %before_dst, ptr %write_record)
  br label %written
write_end:
  call void @write_out(ptr %staged, ptr %stage, ptr %before_dst, ptr %write_record, i1 %streaming, i1 %carried, i64 %carry)
  br i1 %has_ends, label %next_ends, label %written
next_ends:
  ; Neighbouring blocks are mostly alike, so this piece tells where the next block's ends are.
  call void @prefetch_ends(ptr %now_dst, ptr %write_record, i64 %carry, i64 %next_carry)
  br label %written
written:
  %write_paid = add i64 %write_owed, %turns
  %write_after = getelementptr %Write, ptr %write_record, i64 1
  br label %end_turn
end_turn:
  %next_write = phi ptr [ %write_record, %try_write ], [ %write_after, %written ]
  %next_write_debt = phi i64 [ %write_owed, %try_write ], [ %write_paid, %written ]
  %later_turns = sub i64 %turns_left, 1
  %more = icmp ne i64 %later_turns, 0
  br i1 %more, label %try_read, label %exit
exit:
  ret i1 %carries
}

; The length of the runs of `block` if `next` continues every one of them, and else 0.
define internal i64 @carry_length(ptr %block, ptr %next) alwaysinline {
  %kind = call ptr @pointer(ptr %block, i64 2)
  %next_kind = call ptr @pointer(ptr %next, i64 2)
  %start = call i64 @number(ptr %block, i64 1)
  %next_start = call i64 @number(ptr %next, i64 1)
  %length = call i64 @number(ptr %kind, i64 7)
  %end = add i64 %start, %length
  %alike = icmp eq ptr %kind, %next_kind
  %adjoins = icmp eq i64 %end, %next_start
  %continues = and i1 %alike, %adjoins
  %carry = select i1 %continues, i64 %length, i64 0
  ret i64 %carry
}

define internal void @run_strip(ptr %src, ptr %stage, ptr %strip) alwaysinline {
  %tile = call ptr @pointer(ptr %strip, i64 0)
  %offsets = call ptr @pointer(ptr %strip, i64 1)
  %from = call ptr @offset(ptr %src, ptr %strip, i64 2)
  %to = call ptr @offset(ptr %stage, ptr %strip, i64 3)
  %count = call i64 @number(ptr %strip, i64 4)
  %src_step = call i64 @number(ptr %strip, i64 5)
  %stage_step = call i64 @number(ptr %strip, i64 6)
  call void %tile(ptr %from, ptr %to, ptr %offsets, i64 %count, i64 %src_step, i64 %stage_step)
  ret void
}

; Fill in `block` with the next of this thread's `claim`, or of a new one when that is used up.
define internal void @take_block(ptr %job, ptr %claim, ptr %block) alwaysinline {
entry:
  %unused = call i64 @number(ptr %claim, i64 3)
  %used_up = icmp eq i64 %unused, 0
  br i1 %used_up, label %renew, label %take
renew:
  %claims = call ptr @pointer(ptr %job, i64 2)
  %count = call i64 @number(ptr %job, i64 3)
  %cursor = getelementptr %Job, ptr %job, i64 0, i32 6
  %claimed = atomicrmw add ptr %cursor, i64 1 monotonic
  %or_idle = call i64 @llvm.umin.i64(i64 %claimed, i64 %count)
  %record = getelementptr %Claim, ptr %claims, i64 %or_idle
  call void @llvm.memcpy.p0.p0.i64(ptr %claim, ptr %record, i64 32, i1 false)
  br label %take
take:
  %relative = call ptr @pointer(ptr %claim, i64 2)
  call void @llvm.memcpy.p0.p0.i64(ptr %block, ptr %relative, i64 24, i1 false)
  %src_base = call i64 @number(ptr %claim, i64 0)
  %dst_base = call i64 @number(ptr %claim, i64 1)
  call void @increase(ptr %block, i64 0, i64 %src_base)
  call void @increase(ptr %block, i64 1, i64 %dst_base)
  call void @increase(ptr %claim, i64 2, i64 24)
  call void @increase(ptr %claim, i64 3, i64 -1)
  ret void
}

define internal void @increase(ptr %record, i64 %field, i64 %amount) alwaysinline {
  %at = getelementptr i64, ptr %record, i64 %field
  %value = load i64, ptr %at
  %sum = add i64 %value, %amount
  store i64 %sum, ptr %at
  ret void
}

; `stages` is this thread's own: two staging buffers.
define void @kernel(ptr %job, ptr %stages) nounwind {
entry:
  %claim = alloca %Claim
  %slot0 = alloca %Block
  %slot1 = alloca %Block
  %slot2 = alloca %Block
  %claims = call ptr @pointer(ptr %job, i64 2)
  %count = call i64 @number(ptr %job, i64 3)
  %idle_claim = getelementptr %Claim, ptr %claims, i64 %count
  %idle_block = call ptr @pointer(ptr %idle_claim, i64 2)
  %idle = call ptr @pointer(ptr %idle_block, i64 2)
  %stage_size = call i64 @number(ptr %job, i64 4)
  %second_stage = getelementptr i8, ptr %stages, i64 %stage_size
  store %Claim zeroinitializer, ptr %claim
  call void @llvm.memcpy.p0.p0.i64(ptr %slot0, ptr %idle_block, i64 24, i1 false)
  call void @take_block(ptr %job, ptr %claim, ptr %slot1)
  br label %loop
loop:
  %before = phi ptr [ %slot0, %entry ], [ %now, %run ]
  %now = phi ptr [ %slot1, %entry ], [ %after, %run ]
  %after = phi ptr [ %slot2, %entry ], [ %before, %run ]
  %stage = phi ptr [ %stages, %entry ], [ %staged, %run ]
  %staged = phi ptr [ %second_stage, %entry ], [ %stage, %run ]
  %stage_kind = phi ptr [ null, %entry ], [ %staged_kind, %run ]
  %staged_kind = phi ptr [ null, %entry ], [ %kind, %run ]
  %carried = phi i1 [ false, %entry ], [ %carries, %run ]
  call void @take_block(ptr %job, ptr %claim, ptr %after)

  ; Tiles leave padding alone, so its zeros last while a buffer holds blocks of one kind.
  %kind = call ptr @pointer(ptr %now, i64 2)
  %padding = call i64 @number(ptr %kind, i64 6)
  %padded = icmp ne i64 %padding, 0
  %changed = icmp ne ptr %kind, %stage_kind
  %dirty = and i1 %padded, %changed
  br i1 %dirty, label %clear, label %run
clear:
  call void @llvm.memset.p0.i64(ptr %stage, i8 0, i64 %stage_size, i1 false)
  br label %run
run:
  %carries = call i1 @beat(ptr %job, ptr %before, ptr %now, ptr %after, ptr %staged, ptr %stage, i1 %carried)
  %drained = icmp eq ptr %kind, %idle
  br i1 %drained, label %exit, label %loop
exit:
  ; Streaming stores are weakly ordered.
  fence seq_cst
  ret void
}

!0 = !{ i32 1 }
