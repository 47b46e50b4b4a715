//! Points the linker at `device.x`, and at each firmware's `memory.x`.

fn main() {
    let root = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-search={root}");
    for firmware in ["uart", "smoltcp", "embassy"] {
        println!("cargo::rustc-link-arg-bin={firmware}=-L{root}/memory/{firmware}");
    }
    println!("cargo::rustc-link-arg-bins=-Tlink.x");
    println!("cargo::rerun-if-changed=memory");
}
