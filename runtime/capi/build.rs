//! Names the shared library for its ABI, which only ever grows. `install` has the same name.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkpm.so.0");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
