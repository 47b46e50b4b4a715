//! Points the linker at `device.x`, and at each firmware's `memory.x`.

fn main() {
    let root = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-search={root}");
    for firmware in ["uart", "smoltcp", "embassy"] {
        println!("cargo::rustc-link-arg-bin={firmware}=-L{root}/memory/{firmware}");
    }
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    // Functions that came out the same, and texts that end another, are kept once.
    println!("cargo::rustc-link-arg-bins=--icf=all");
    println!("cargo::rustc-link-arg-bins=-O2");
    println!("cargo::rerun-if-changed=memory");
}
