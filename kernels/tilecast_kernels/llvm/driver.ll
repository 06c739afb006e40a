; Runs blocks through a three-stage pipeline. While the tiles of one block fill a staging buffer,
; the next block's source is prefetched and the last block's buffer is written out. The three
; advance in small turns, so that reading, shuffling and writing overlap.
; schedule.py builds the tables. Every field is 64 bits wide, and offsets count bytes.

%Job   = type { ptr, ptr, ptr, i64, i64, i64, i64, i64 }
               ; src, dst, blocks, block count, blocks per claim, stage size, streaming, cursor
%Block = type { i64, i64, ptr }            ; src offset, dst offset, kind; an idle one ends the table
%Kind  = type { ptr, i64, ptr, i64, ptr, i64, i64 }
               ; strips and count, reads and count, writes and count, whether it has padding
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

define internal void @prefetch_read(ptr %src, ptr %read) alwaysinline {
entry:
  %start = call ptr @offset(ptr %src, ptr %read, i64 0)
  %length = call i64 @number(ptr %read, i64 1)
  %final = sub i64 %length, 1
  br label %line
line:
  %done = phi i64 [ 0, %entry ], [ %next, %line ]
  %at = getelementptr i8, ptr %start, i64 %done
  call void @llvm.prefetch.p0(ptr %at, i32 0, i32 2, i32 1)
  %next = add i64 %done, 64
  %more = icmp ult i64 %next, %length
  br i1 %more, label %line, label %exit
exit:
  %end = getelementptr i8, ptr %start, i64 %final
  call void @llvm.prefetch.p0(ptr %end, i32 0, i32 2, i32 1)
  ret void
}

; The partial cache lines at the ends of a run take ordinary stores, which would stall on a miss.
define internal void @prefetch_ends(ptr %dst, ptr %write) alwaysinline {
  %start = call ptr @offset(ptr %dst, ptr %write, i64 1)
  %end = call ptr @offset(ptr %start, ptr %write, i64 2)
  %ends = call i64 @number(ptr %write, i64 3)
  call void @prefetch_partial(ptr %start, i64 %ends, i64 1, ptr %write)
  call void @prefetch_partial(ptr %end, i64 %ends, i64 2, ptr %write)
  ret void
}

define internal void @prefetch_partial(ptr %at, i64 %ends, i64 %which, ptr %harmless) alwaysinline {
  %address = ptrtoint ptr %at to i64
  %within = and i64 %address, 63
  %flag = and i64 %ends, %which
  %both = mul i64 %within, %flag
  %partial = icmp ne i64 %both, 0
  %target = select i1 %partial, ptr %at, ptr %harmless
  call void @llvm.prefetch.p0(ptr %target, i32 0, i32 2, i32 1)
  ret void
}

; A piece of a run. Inside the run, a line belongs to the piece in which it ends.
define internal void @write_out(ptr %stage, ptr %dst, ptr %write, i1 %streaming) alwaysinline {
entry:
  %from = call ptr @offset(ptr %stage, ptr %write, i64 0)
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
  %begin = select i1 %is_first, i64 %head, i64 %back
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
  %bytes = load <8 x i64>, ptr %line_from, align 1
  store <8 x i64> %bytes, ptr %line_to, align 64, !nontemporal !0
  br label %lines
rest:
  %tail = sub i64 %length, %done
  %is_last = icmp uge i64 %ends, 2
  %left = icmp sgt i64 %tail, 0
  %has_tail = and i1 %is_last, %left
  br i1 %has_tail, label %write_tail, label %exit
write_tail:
  call void @llvm.memcpy.p0.p0.i64(ptr %line_to, ptr %line_from, i64 %tail, i1 false)
  br label %exit
exit:
  ret void
}

; One pipeline beat: fill `stage` from block `now`, drain `staged` to block `before`.
define internal void @beat(ptr %job, ptr %before, ptr %now, ptr %after, ptr %staged, ptr %stage) alwaysinline {
entry:
  %src = call ptr @pointer(ptr %job, i64 0)
  %dst = call ptr @pointer(ptr %job, i64 1)
  %mode = call i64 @number(ptr %job, i64 6)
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

  ; Each list is spread evenly over the turns: entry i is due once i * turns < turn * count.
  %most_moves = call i64 @llvm.umax.i64(i64 %read_count, i64 %write_count)
  %turns = call i64 @llvm.umax.i64(i64 %most_moves, i64 %strip_count)
  br label %begin_turn
begin_turn:
  %turns_done = phi i64 [ 0, %entry ], [ %turn, %end_turn ]
  %read_index = phi i64 [ 0, %entry ], [ %next_read, %end_turn ]
  %strip_index = phi i64 [ 0, %entry ], [ %next_strip, %end_turn ]
  %write_index = phi i64 [ 0, %entry ], [ %next_write, %end_turn ]
  %turn = add i64 %turns_done, 1
  %more = icmp ult i64 %turns_done, %turns
  br i1 %more, label %try_read, label %exit
try_read:
  %read_due = call i1 @due(i64 %read_index, i64 %read_count, i64 %turn, i64 %turns)
  br i1 %read_due, label %read, label %try_strip
read:
  %read_record = getelementptr %Read, ptr %reads, i64 %read_index
  call void @prefetch_read(ptr %after_src, ptr %read_record)
  br label %try_strip
try_strip:
  %strip_due = call i1 @due(i64 %strip_index, i64 %strip_count, i64 %turn, i64 %turns)
  br i1 %strip_due, label %strip, label %try_write
strip:
  %strip_record = getelementptr %Strip, ptr %strips, i64 %strip_index
  call void @run_strip(ptr %now_src, ptr %stage, ptr %strip_record)
  br label %try_write
try_write:
  %write_due = call i1 @due(i64 %write_index, i64 %write_count, i64 %turn, i64 %turns)
  br i1 %write_due, label %write, label %end_turn
write:
  %write_record = getelementptr %Write, ptr %writes, i64 %write_index
  call void @write_out(ptr %staged, ptr %before_dst, ptr %write_record, i1 %streaming)
  ; Neighbouring blocks are mostly alike, so this piece tells where the next block's ends are.
  call void @prefetch_ends(ptr %now_dst, ptr %write_record)
  br label %end_turn
end_turn:
  %next_read = call i64 @advance(i64 %read_index, i1 %read_due)
  %next_strip = call i64 @advance(i64 %strip_index, i1 %strip_due)
  %next_write = call i64 @advance(i64 %write_index, i1 %write_due)
  br label %begin_turn
exit:
  ret void
}

define internal i1 @due(i64 %index, i64 %count, i64 %turn, i64 %turns) alwaysinline {
  %spent = mul i64 %index, %turns
  %earned = mul i64 %turn, %count
  %is_due = icmp ult i64 %spent, %earned
  ret i1 %is_due
}

define internal i64 @advance(i64 %index, i1 %taken) alwaysinline {
  %step = zext i1 %taken to i64
  %next = add i64 %index, %step
  ret i64 %next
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

; The block that this thread takes after `index`. Threads claim a few at a time from one cursor.
define internal i64 @following(ptr %job, i64 %index) alwaysinline {
entry:
  %count = call i64 @number(ptr %job, i64 3)
  %per_claim = call i64 @number(ptr %job, i64 4)
  %next = add i64 %index, 1
  %within = urem i64 %next, %per_claim
  %used_up = icmp eq i64 %within, 0
  br i1 %used_up, label %claim, label %exit
claim:
  %cursor = getelementptr %Job, ptr %job, i64 0, i32 7
  %claimed = atomicrmw add ptr %cursor, i64 %per_claim monotonic
  br label %exit
exit:
  %taken = phi i64 [ %next, %entry ], [ %claimed, %claim ]
  %or_idle = call i64 @llvm.umin.i64(i64 %taken, i64 %count)
  ret i64 %or_idle
}

; `stages` is this thread's own: two staging buffers.
define void @kernel(ptr %job, ptr %stages) nounwind {
entry:
  %blocks = call ptr @pointer(ptr %job, i64 2)
  %idle = call i64 @number(ptr %job, i64 3)
  %stage_size = call i64 @number(ptr %job, i64 5)
  %second_stage = getelementptr i8, ptr %stages, i64 %stage_size
  %first = call i64 @following(ptr %job, i64 -1)
  br label %loop
loop:
  %before = phi i64 [ %idle, %entry ], [ %now, %run ]
  %now = phi i64 [ %first, %entry ], [ %after, %run ]
  %stage = phi ptr [ %stages, %entry ], [ %staged, %run ]
  %staged = phi ptr [ %second_stage, %entry ], [ %stage, %run ]
  %stage_kind = phi ptr [ null, %entry ], [ %staged_kind, %run ]
  %staged_kind = phi ptr [ null, %entry ], [ %kind, %run ]
  %after = call i64 @following(ptr %job, i64 %now)
  %before_block = getelementptr %Block, ptr %blocks, i64 %before
  %now_block = getelementptr %Block, ptr %blocks, i64 %now
  %after_block = getelementptr %Block, ptr %blocks, i64 %after

  ; Tiles leave padding alone, so its zeros last while a buffer holds blocks of one kind.
  %kind = call ptr @pointer(ptr %now_block, i64 2)
  %padding = call i64 @number(ptr %kind, i64 6)
  %padded = icmp ne i64 %padding, 0
  %changed = icmp ne ptr %kind, %stage_kind
  %dirty = and i1 %padded, %changed
  br i1 %dirty, label %clear, label %run
clear:
  call void @llvm.memset.p0.i64(ptr %stage, i8 0, i64 %stage_size, i1 false)
  br label %run
run:
  call void @beat(ptr %job, ptr %before_block, ptr %now_block, ptr %after_block, ptr %staged, ptr %stage)
  %drained = icmp eq i64 %now, %idle
  br i1 %drained, label %exit, label %loop
exit:
  ; Streaming stores are weakly ordered.
  fence seq_cst
  ret void
}

!0 = !{ i32 1 }
