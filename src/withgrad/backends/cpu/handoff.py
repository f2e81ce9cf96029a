"""The native side of sharing a loop between threads: a mailbox in which the caller posts it.

Waking a sleeping thread takes as long as a small loop does, so a helper that has finished watches
the mailbox for a moment before it goes back to sleep. Only the caller posts and closes; a helper
joins only while the mailbox is open, and the caller goes on only when all who joined have left.
"""

from __future__ import annotations

from withgrad.backends.cpu import target
from withgrad.backends.cpu.library import Library

# The mailbox is four words: its state, and the posted worker with its environment and run. The
# state counts the helpers at work in its low bits; above them are an "open" bit and the posting's
# number. A thread's progress is two words: its present chunk, and the last posting it has seen.
MAILBOX_WORDS, PROGRESS_WORDS, SEEN = 4, 2, 1
POSTING = 2**17
_OPEN = 2**16
_LOOKS = 8000  # about 0.2 ms
_PAUSES = {
    "x86_64": ("call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"),
    "aarch64": ("call void @llvm.aarch64.isb(i32 15)", "declare void @llvm.aarch64.isb(i32)"),
}


def _function(name: str, pointers: str, body: str) -> str:
    """A function for CPython to call with addresses."""
    unpacking = "".join(
        f"  %{pointer}.at = getelementptr ptr, ptr %args, i64 {position}\n"
        f"  %{pointer}.number = load ptr, ptr %{pointer}.at\n"
        f"  %{pointer} = call ptr @PyLong_AsVoidPtr(ptr %{pointer}.number)\n"
        for position, pointer in enumerate(pointers.split())
    )
    header = f"define ptr @wg.{name}(ptr %self, ptr %args, i64 %count) nounwind"
    return f"{header} {{\nentry:\n{unpacking}{body}\n}}\n"


_DONE = """
  %done = call ptr @PyBool_FromLong(i32 1)
  ret ptr %done"""

_POST = f"""
  %job = getelementptr ptr, ptr %mailbox, i64 1
  %with.worker = insertvalue [3 x ptr] poison, ptr %worker, 0
  %with.environment = insertvalue [3 x ptr] %with.worker, ptr %environment, 1
  %whole = insertvalue [3 x ptr] %with.environment, ptr %run, 2
  store [3 x ptr] %whole, ptr %job
  atomicrmw add ptr %mailbox, i64 {POSTING + _OPEN} seq_cst{_DONE}"""

_WORK = f"""
  %thread = call ptr @PyEval_SaveThread()
  %fine = call i1 %worker(ptr %environment, ptr %run, ptr %progress)
  call void @PyEval_RestoreThread(ptr %thread)
  br i1 %fine, label %succeeded, label %failed
failed:
  ret ptr null
succeeded:{_DONE}"""

_LEAVE = f"  atomicrmw sub ptr %mailbox, i64 1 seq_cst{_DONE}"

_CLOSE = f"""
  atomicrmw and ptr %mailbox, i64 {~_OPEN} seq_cst
  %thread = call ptr @PyEval_SaveThread()
  br label %look
look:
  %looks = phi i64 [0, %entry], [%next, %wait]
  %state = load atomic i64, ptr %mailbox seq_cst, align 8
  %working = and i64 %state, {_OPEN - 1}
  %empty = icmp eq i64 %working, 0
  br i1 %empty, label %exit, label %wait
wait:
  PAUSE
  %next = add i64 %looks, 1
  %soon = icmp slt i64 %next, {_LOOKS}
  %insists = icmp ne ptr %insist, null
  %again = or i1 %soon, %insists
  br i1 %again, label %look, label %exit
exit:
  call void @PyEval_RestoreThread(ptr %thread)
  %answer = zext i1 %empty to i32
  %done = call ptr @PyBool_FromLong(i32 %answer)
  ret ptr %done"""

_HELP = f"""
  %seen.at = getelementptr i64, ptr %progress, i64 {SEEN}
  %job = getelementptr ptr, ptr %mailbox, i64 1
  %thread = call ptr @PyEval_SaveThread()
  br label %look
look:
  %looks = phi i64 [0, %entry], [%next, %wait], [0, %join], [0, %leave], [0, %missed]
  %state = load atomic i64, ptr %mailbox seq_cst, align 8
  %posting = and i64 %state, {-POSTING}
  %seen = load i64, ptr %seen.at
  %new = icmp ne i64 %posting, %seen
  br i1 %new, label %posted, label %wait
posted:
  %open.bit = and i64 %state, {_OPEN}
  %open = icmp ne i64 %open.bit, 0
  br i1 %open, label %join, label %missed
missed:
  store i64 %posting, ptr %seen.at
  br label %look
join:
  %more = add i64 %state, 1
  %attempt = cmpxchg ptr %mailbox, i64 %state, i64 %more seq_cst seq_cst
  %joined = extractvalue {{i64, i1}} %attempt, 1
  br i1 %joined, label %work, label %look
work:
  store i64 %posting, ptr %seen.at
  %whole = load [3 x ptr], ptr %job
  %worker = extractvalue [3 x ptr] %whole, 0
  %environment = extractvalue [3 x ptr] %whole, 1
  %run = extractvalue [3 x ptr] %whole, 2
  %fine = call i1 %worker(ptr %environment, ptr %run, ptr %progress)
  br i1 %fine, label %leave, label %failed
leave:
  atomicrmw sub ptr %mailbox, i64 1 seq_cst
  br label %look
wait:
  PAUSE
  %next = add i64 %looks, 1
  %soon = icmp slt i64 %next, {_LOOKS}
  br i1 %soon, label %look, label %idle
failed:
  call void @PyEval_RestoreThread(ptr %thread)
  ret ptr null
idle:
  call void @PyEval_RestoreThread(ptr %thread){_DONE}"""

_FUNCTIONS = {
    "post": ("mailbox worker environment run", _POST),
    "work": ("progress worker environment run", _WORK),
    "close": ("mailbox insist", _CLOSE),
    "help": ("mailbox progress", _HELP),
    "leave": ("mailbox", _LEAVE),
}
_DECLARATIONS = """
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyBool_FromLong(i32)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
"""


def module_text(machine: target.Target) -> str:
    architecture = machine.triple.partition("-")[0].replace("arm64", "aarch64")
    pause, declaration = _PAUSES.get(architecture, ("", ""))
    text = "".join(_function(name, *parts) for name, parts in _FUNCTIONS.items())
    return text.replace("PAUSE", pause) + _DECLARATIONS + declaration


class Handoff:
    """The functions, each of which takes addresses as integers.

    `work` takes chunks until none is left. `close` says whether every helper has left, after
    waiting a moment or, if it insists, as long as that takes. `help` joins each loop that is
    posted and returns when none is; if it raises, the helper has still to `leave`.
    """

    def __init__(self) -> None:
        machine, symbols = target.host(), [f"wg.{name}" for name in _FUNCTIONS]
        library = Library(module_text(machine), machine, symbols)
        self.post, self.work, self.close, self.help, self.leave = map(library.function, symbols)
