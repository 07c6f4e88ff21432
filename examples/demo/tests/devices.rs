//! The outcomes that a device gives, acted out with wgpu's own words.

#[test]
fn allocates_too_much() {
    panic!("wgpu error: Out of Memory");
}

#[test]
fn loses_the_device() {
    panic!("Error in Queue::submit: Parent device is lost");
}

#[test]
fn needs_f64() {
    panic!("Test did not run: this backend has no f64");
}
