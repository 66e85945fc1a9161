//! Any bytes as a code object, a bundle, a host program and a BRIG module.
#![no_main]

use doorbell::code_object::{self, CodeObject, brig};
use doorbell_sim::internal::hsail::{Code, Program};

/// A larger image is only more zeros, and slow to allocate under a sanitizer.
const LARGEST_LINKED: u64 = 16 << 20;

libfuzzer_sys::fuzz_target!(init: hide_the_compiler(), |bytes: &[u8]| {
    match code_object::extract(bytes) {
        Ok(objects) => objects.iter().for_each(examine),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    if let Ok(module) = brig::Module::parse(bytes) {
        let mut program = Program::new(module.modes);
        let _ = program.add(module).and_then(|()| program.finalize());
    }
    let _ = Code::deserialize(bytes);
});

/// Finalizing then links and rewrites a module, and stops short of running GCC.
fn hide_the_compiler() {
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("PATH", "") };
}

fn examine(object: &CodeObject) {
    for kernel in object.kernels() {
        code_object::demangle(&kernel.name);
        doorbell::KernelSymbol::from_metadata(kernel, doorbell::KernelObject::NULL);
    }
    for function in object.functions().iter().take(4) {
        object.locate(function.offset);
    }
    if object.image_size() <= LARGEST_LINKED
        && let Ok(image) = object.link(1 << 40, &|_| Some(u64::MAX))
    {
        assert_eq!(image.len() as u64, object.image_size());
    }
}
