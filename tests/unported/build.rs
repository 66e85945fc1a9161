//! Compiles the C and C++ of the tests, with the flags that `doorbell instrument` has set.

fn main() {
    println!("cargo::rerun-if-changed=native");
    cc::Build::new().file("native/posix.c").compile("posix");
    cc::Build::new().cpp(true).std("c++20").file("native/standard.cpp").compile("standard");
}
