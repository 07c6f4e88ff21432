//! The outcomes that any suite can have.

use std::time::Duration;

#[test]
fn adds() {
    assert_eq!((1..=4).sum::<u32>(), 10);
}

#[test]
fn rounds() {
    assert_eq!(0.1 + 0.2, 0.3);
}

#[test]
#[ignore = "needs sm_90"]
fn uses_tensor_cores() {
    unreachable!("it is ignored");
}

#[test]
fn waits_for_fence() {
    println!("submitted to queue 0");
    std::thread::sleep(Duration::from_secs(120));
}

#[test]
fn writes_out_of_bounds() {
    println!("launching 1024 threads");
    // SAFETY: none. This is the crash.
    unsafe { std::ptr::dangling_mut::<u32>().write_volatile(7) };
}
