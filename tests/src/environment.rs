//! What a test learns from the way it was started.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Whether to run a test's long form: `RINGPULL_FULL=1`, as `tests/rocketmq/run --full` sets.
pub fn full_run() -> bool {
    env::var_os("RINGPULL_FULL").is_some_and(|value| value == "1")
}

/// A legal topic or group name that no other test, in this run or another, has used.
pub fn unique_name(stem: &str) -> String {
    static RUN: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    format!("{stem}-{:08x}-{number}", *RUN)
}

/// The `ringpull` command: `RINGPULL_BIN` if set, or else built on the first call.
pub fn ringpull_binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("RINGPULL_BIN").map_or_else(build_command, PathBuf::from));
    &PATH
}

fn build_command() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--package=ringpull-cli"])
        .arg("--message-format=json-render-diagnostics")
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .stderr(Stdio::inherit());
    // Build scripts watch these, so passing on the test's own would force a rebuild.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().expect("cargo starts");
    assert!(output.status.success(), "cannot build the ringpull command");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .expect("cargo names the executable")
}
