//! `HAWSER_FUZZ` names the target. They share one binary, since linking is the slow part.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets it")]
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

static CHOSEN: LazyLock<fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("HAWSER_FUZZ").unwrap_or_default();
    let found = fuzz::TARGETS.into_iter().find(|(own, _)| *own == name);
    found.map(|(_, target)| target).unwrap_or_else(|| {
        eprintln!("set HAWSER_FUZZ to one of {}", fuzz::TARGETS.map(|(name, _)| name).join(", "));
        std::process::exit(2)
    })
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|data: &[u8]| CHOSEN(data));

/// Without cargo-fuzz, it replays the files that it is given.
#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let target = *CHOSEN;
    std::env::args_os().skip(1).try_for_each(|file| std::fs::read(file).map(|data| target(&data)))
}
