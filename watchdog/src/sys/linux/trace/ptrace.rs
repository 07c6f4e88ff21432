//! The ptrace requests that we make. One on a thread that has been killed fails, and needs nothing more.

use std::mem::MaybeUninit;

use nix::errno::Errno;
use nix::libc;
use shardwatch_unwinder::Registers;

use crate::sys::Pid;

/// `TRACEEXIT` is never used, since a killed process would wait for us.
pub(super) const THREADS: i32 = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC;
pub(super) const THREADS_AND_CHILDREN: i32 =
    THREADS | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;

/// The size of `user_regs_struct`.
const REGISTER_WORDS: usize = size_of::<libc::user_regs_struct>() / 8;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    /// It is about to get this signal.
    Signal(i32),
    /// Its process has been stopped, as by SIGSTOP.
    GroupStop,
    /// It has started another program, which has not run yet.
    Exec,
    /// We asked it to, or it is new.
    Interrupt,
    /// It has started a thread or a child.
    Birth,
}

impl Pause {
    pub(super) fn of(wait_status: i32) -> Self {
        let signal = libc::WSTOPSIG(wait_status);
        match wait_status >> 16 {
            0 => Self::Signal(signal),
            libc::PTRACE_EVENT_EXEC => Self::Exec,
            libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Self::Interrupt,
            libc::PTRACE_EVENT_STOP => Self::GroupStop,
            _ => Self::Birth,
        }
    }

    fn signal(self) -> usize {
        match self {
            Self::Signal(signal) => signal as usize,
            _ => 0,
        }
    }
}

/// A request that takes no pointer. The type of its number differs between C libraries.
fn request(number: impl Into<i64>, thread: Pid, data: usize) -> Result<(), Errno> {
    // SAFETY: no request that comes here reads or writes our memory.
    let result = unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            number.into(),
            i64::from(thread),
            0usize,
            data,
        )
    };
    Errno::result(result).map(drop)
}

pub(super) fn seize(thread: Pid, options: i32) -> Result<(), Errno> {
    request(libc::PTRACE_SEIZE, thread, options as usize)
}

/// Fails unless we trace the thread.
pub(super) fn interrupt(thread: Pid) -> Result<(), Errno> {
    request(libc::PTRACE_INTERRUPT, thread, 0)
}

pub(super) fn set_options(thread: Pid, options: i32) {
    let _ = request(libc::PTRACE_SETOPTIONS, thread, options as usize);
}

/// Lets the thread do what it would have done untraced.
pub(super) fn resume(thread: Pid, pause: Pause) {
    let _ = match pause {
        Pause::GroupStop => request(libc::PTRACE_LISTEN, thread, 0),
        _ => request(libc::PTRACE_CONT, thread, pause.signal()),
    };
}

pub(super) fn detach(thread: Pid, pause: Pause) {
    let _ = request(libc::PTRACE_DETACH, thread, pause.signal());
}

/// Reads or writes the general registers, and says whether that worked.
fn exchange_registers(
    number: impl Into<i64>,
    thread: Pid,
    words: &mut [u64; REGISTER_WORDS],
) -> bool {
    let mut place = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(words),
    };
    let set = libc::NT_PRSTATUS as usize;
    // SAFETY: the kernel touches only `place` and the words that it describes.
    let result = unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            number.into(),
            i64::from(thread),
            set,
            &raw mut place,
        )
    };
    // A 32-bit program has fewer.
    result == 0 && place.iov_len == size_of_val(words)
}

fn register_words(thread: Pid) -> Option<[u64; REGISTER_WORDS]> {
    let mut words = [0; REGISTER_WORDS];
    exchange_registers(libc::PTRACE_GETREGSET, thread, &mut words).then_some(words)
}

/// `None` unless the thread has stopped for us.
pub(super) fn registers(thread: Pid) -> Option<Registers> {
    Some(Registers::from_thread(&register_words(thread)?))
}

/// The address at which the processor has raised the signal that the thread is about to get.
pub(super) fn fault_address(thread: Pid) -> Option<u64> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the kernel writes one `siginfo_t`, for which all zeros are valid too. The address is
    // read only where the code says that there is one.
    unsafe {
        libc::ptrace(libc::PTRACE_GETSIGINFO, thread, 0usize, info.as_mut_ptr());
        let info = info.assume_init();
        let is_of_memory = matches!(info.si_signo, libc::SIGSEGV | libc::SIGBUS);
        let has_address = is_of_memory && (1..libc::SI_KERNEL).contains(&info.si_code);
        has_address.then(|| info.si_addr() as u64)
    }
}

/// Has the thread's system call start again, with its whole timeout, if a stop that `is_our_doing`
/// would make it fail with EINTR. Says whether it does. Under tracing even an ignored signal breaks
/// off a call. On aarch64 the kernel has decided before it tells us.
#[cfg(target_arch = "x86_64")]
pub(super) fn undo_interruption(thread: Pid, is_our_doing: impl FnOnce() -> bool) -> bool {
    const RESULT: usize = 10;
    const CALL_NUMBER: usize = 15;
    const RESTART_UNLESS_HANDLED: i64 = -514;
    let Some(mut words) = register_words(thread) else {
        return false;
    };
    let call = words[CALL_NUMBER] as i64;
    let has_failed = call >= 0 && words[RESULT] as i64 == -i64::from(libc::EINTR);
    if !has_failed || !is_our_doing() {
        return false;
    }
    words[RESULT] = RESTART_UNLESS_HANDLED as u64;
    exchange_registers(libc::PTRACE_SETREGSET, thread, &mut words);
    true
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn undo_interruption(_: Pid, _: impl FnOnce() -> bool) -> bool {
    false
}

/// Why a thread could not be seized, with what to do about it.
pub(super) fn refusal(error: Errno) -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (error, scope.trim()) {
        (Errno::EPERM, scope @ ("2" | "3")) => format!("kernel.yama.ptrace_scope is {scope}, and must be 0 or 1"),
        (Errno::EPERM, _) => "ptrace is not permitted: another program traces it, it is another user's, or its container needs CAP_SYS_PTRACE".into(),
        (error, _) => format!("ptrace failed: {}", error.desc()),
    }
}
