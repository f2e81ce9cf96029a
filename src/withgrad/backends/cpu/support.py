"""The fixed LLVM code that compiled programs call."""

from __future__ import annotations

import os
import sys

MAX_BUFFER_BYTES = 2**35
# An endless tape has to be refused before the system, which allocates lazily, kills the process.
MAX_GROWN_BYTES = MAX_BUFFER_BYTES
if hasattr(os, "sysconf"):
    _physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    MAX_GROWN_BYTES = min(MAX_BUFFER_BYTES, _physical // 4)
SLOT_BYTES = 24  # the allocation, its aligned start, and its capacity

# Like NumPy, ask Linux for huge pages: scattered reads otherwise wait on address translation.
_HUGE_PAGE, _ADVICE = 2**62, ""  # elsewhere, no buffer counts as huge
if sys.platform == "linux":
    _HUGE_PAGE, _ADVICE = 2**21, "%advised = call i32 @madvise(ptr %page, i64 %whole, i32 14)"

# Returns a slot's memory, enlarged if need be and keeping `keep` bytes, or null. Each slot
# starts at its own offset into a huge page, or all would compete for the same places in the cache.
GROW = f"""
define internal ptr @wg.grow(ptr %slot, i64 %bytes, i64 %keep) noinline nounwind {{
  %start.at = getelementptr ptr, ptr %slot, i64 1
  %capacity.at = getelementptr i64, ptr %slot, i64 2
  %start = load ptr, ptr %start.at
  %capacity = load i64, ptr %capacity.at
  %enough = icmp ult i64 %bytes, %capacity
  br i1 %enough, label %done, label %limit
done:
  ret ptr %start
limit:
  %fresh = icmp eq i64 %keep, 0
  %most = select i1 %fresh, i64 {MAX_BUFFER_BYTES}, i64 {MAX_GROWN_BYTES}
  %excessive = icmp ugt i64 %bytes, %most
  br i1 %excessive, label %refuse, label %allocate
refuse:
  ret ptr null
allocate:
  %ahead = add i64 %bytes, %keep
  %size = add i64 %ahead, 64
  %huge = icmp uge i64 %size, {_HUGE_PAGE}
  %mask = select i1 %huge, i64 {_HUGE_PAGE - 1}, i64 63
  %slot.number = ptrtoint ptr %slot to i64
  %scrambled = mul i64 %slot.number, 216
  %colours = and i64 %mask, 65472
  %colour = and i64 %scrambled, %colours
  %padding = add i64 %mask, %colour
  %padded = add i64 %size, %padding
  %new = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %refuse, label %align
align:
  %address = ptrtoint ptr %new to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, %mask
  %page = getelementptr i8, ptr %new, i64 %gap
  %aligned = getelementptr i8, ptr %page, i64 %colour
  br i1 %huge, label %advise, label %move
advise:
  %whole = and i64 %size, {-_HUGE_PAGE}
  {_ADVICE}
  br label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %aligned, ptr %start, i64 %keep, i1 false)
  %old = load ptr, ptr %slot
  call void @free(ptr %old)
  store ptr %new, ptr %slot
  store ptr %aligned, ptr %start.at
  store i64 %size, ptr %capacity.at
  ret ptr %aligned
}}
define internal void @wg.free(ptr %slots, i64 %count) noinline nounwind {{
entry:
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %body]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %body, label %done
body:
  %slot = getelementptr [{SLOT_BYTES} x i8], ptr %slots, i64 %k
  %memory = load ptr, ptr %slot
  call void @free(ptr %memory)
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}}
"""
GROW_NEEDS = (
    "declare ptr @malloc(i64)",
    "declare void @free(ptr)",
    "declare i32 @madvise(ptr, i64, i32)",
    "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
)
