//! Built with `rustc --test`.

unsafe extern "C" {
    safe fn launch(is_correct: bool) -> i32;
}

mod counts {
    #[test]
    fn correctly() {
        assert_eq!(super::launch(true), 0);
    }

    #[test]
    fn with_a_race() {
        assert_eq!(super::launch(false), 0);
    }
}
