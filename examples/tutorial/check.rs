//! Model-checks the Rust tutorial's layer. With the argument `ship`, it runs it on ROCm.

mod stream;

use doorbell_sim::model::Model;
use stream::{Stream, two_threads};

fn searches() -> String {
    let before = Model::new().run(|sim| two_threads(sim, Stream::flush));
    let after = Model::new().run(|sim| two_threads(sim, Stream::flush_in_turn));
    assert!(before.failure.is_some() && after.passed(), "{before}\n{after}");
    format!("{before}\n\nwith the lock: {after}")
}

fn main() -> doorbell::Result<()> {
    if std::env::args().any(|it| it == "ship") {
        return stream::ship();
    }
    println!("{}", searches());
    Ok(())
}

#[cfg(test)]
use test_support::manual;

#[test]
fn the_tutorial_shows_this_code_and_its_output() {
    let page = include_str!("../../docs/tutorial-rust.md");
    let source = [include_str!("stream.rs"), include_str!("check.rs")];
    manual::assert_blocks_are_from(page, "rust", &source.concat());
    manual::assert_blocks_are_from(page, "text", &searches());
}
