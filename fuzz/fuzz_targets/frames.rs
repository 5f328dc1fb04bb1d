//! Damaged frames of every kind, sent over a link to a running member.
#![no_main]

libfuzzer_sys::fuzz_target!(|_input: &[u8]| {
    // The library has this function, and is a dependency at all, only in a build for fuzzing.
    #[cfg(fuzzing)]
    ractor_kube::send_frames(_input);
});
