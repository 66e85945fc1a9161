//! One source, run on std's types, on ours with the OS's threads, and on ours under both searches.

use crate::searching::{seeds, within};

mod on_std {
    use std::{sync, thread, time};
    include!("like_std/programs.rs");
}

mod on_ours {
    use doorbell_host::{sync, thread, time};
    include!("like_std/programs.rs");
}

macro_rules! programs {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            let expected = on_std::$name();
            assert_eq!(on_ours::$name(), expected);
            for search in [within(Some(2)), seeds(50)] {
                assert_eq!(Vec::from_iter(search.outcomes(on_ours::$name)), std::slice::from_ref(&expected));
            }
        }
    )*};
}

programs!(
    auto_traits,
    locks,
    poisoning,
    condition_variables,
    initialisers,
    barriers,
    channels,
    bounded_channels,
    atomics,
    threads,
    clock,
);

#[test]
fn a_panic_on_an_os_thread_goes_to_its_join_or_its_scope() {
    assert_eq!(on_ours::thread_panics(), on_std::thread_panics());
}
