//! Gives the library NCCL's name, so that once it is loaded it answers every request for that.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libnccl.so.2");
    // Its threads outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
