//! The in-kernel checks. Only their hooks exist so far: nothing is reported yet.
#![allow(unused, clippy::all)]
use crate::{
    context::Scene,
    exec::{access::Transfer, span::Span},
    lower::Effects,
    op::*,
    wave::*,
    *,
};
#[derive(Default)]
pub(crate) struct WaveChecks {
    pub(crate) taint: taint::Taint,
}
impl WaveChecks {
    pub(crate) fn reset(&mut self, _: bool) {}
}
#[derive(Default)]
pub(crate) struct GroupChecks;
impl GroupChecks {
    pub(crate) fn reset(&mut self, _: usize) {}
}
pub(crate) struct DispatchChecks;
#[derive(Default)]
pub(crate) struct Log;
impl Log {
    pub(crate) fn is_empty(&self) -> bool {
        true
    }
    pub(crate) fn absorb(&mut self, _: &mut Log) {}
    pub(crate) fn finish(self, _: Option<&DispatchChecks>) -> (Vec<Finding>, Vec<Touched>) {
        Default::default()
    }
}
pub(crate) mod taint {
    use super::*;
    #[derive(Default)]
    pub(crate) struct Taint;
    impl Taint {
        pub(crate) fn is_active(&self) -> bool {
            false
        }
        pub(crate) fn clear(&mut self, _: u16, _: u16, _: u64) {}
    }
    pub(crate) struct Step;
    impl Step {
        pub(crate) fn of(_: &decode::Instruction, _: &Effects, _: bool) -> Option<Self> {
            None
        }
    }
    pub(crate) const FOLLOW: Handlers = plain!(|_, _| ());
}
pub(crate) mod waitcnt {
    use super::*;
    pub(crate) struct Use;
    #[derive(Default)]
    pub(crate) struct Uses;
    impl Uses {
        pub(crate) fn note(&mut self, _: u64, _: &Effects) {}
        pub(crate) fn take(&mut self) -> Option<Box<[Use]>> {
            None
        }
    }
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum Issue {
        Scalar,
        Lds,
        Vector,
        IntoLds,
    }
    impl Issue {
        pub(crate) fn fill(self, _: &mut Op, _: &Effects, _: u64, _: bool) {}
    }
    pub(crate) const CHECK: Handlers = plain!(|_, _| ());
    pub(crate) const WAIT: Handlers = CHECK;
    pub(crate) const ISSUE: Handlers = CHECK;
    pub(crate) const EXPECT_IN_LDS: Handlers = CHECK;
}
pub(crate) mod global {
    use super::*;
    pub(crate) const ACQUIRE: Handlers = plain!(|_, _| ());
    pub(crate) fn before(
        _: &mut Wave,
        _: &Op,
        _: &mut Scene<'_>,
        _: &Transfer,
        _: &Region,
        _: &Span<'_>,
    ) -> u8 {
        0
    }
    pub(crate) fn after(
        _: &mut Wave,
        _: &Op,
        _: &mut Scene<'_>,
        _: &Transfer,
        _: &Region,
        _: &Span<'_>,
        _: u8,
    ) {
    }
    pub(crate) fn scalar_load(
        _: &mut Wave,
        _: &Op,
        _: &mut Scene<'_>,
        _: &Transfer,
        _: &Region,
        _: u64,
        _: usize,
    ) {
    }
    pub(crate) fn synchronise(_: &mut Wave, _: &mut Scene<'_>) {}
}
pub(crate) mod lds {
    use super::*;
    pub(crate) fn overrun(
        _: &mut Wave,
        _: &Op,
        _: &mut Scene<'_>,
        _: &Transfer,
        _: u64,
        _: u32,
        _: usize,
    ) {
    }
    pub(crate) fn access(_: &mut Wave, _: &Op, _: &mut Scene<'_>, _: &Transfer, _: &Span<'_>) {}
}
pub(crate) mod scratch {
    use super::*;
    pub(crate) fn access(_: &mut Wave, _: &Op, _: &Transfer, _: u32, _: u64) {}
}
pub(crate) mod barrier {
    use super::*;
    pub(crate) fn passed(_: &mut [Wave], _: &mut Scene<'_>) {}
}
pub(crate) mod stall {
    use super::*;
    pub(crate) fn explain<'a>(
        _: impl Iterator<Item = &'a group::Group> + Clone,
        _: bool,
        _: bool,
    ) -> Vec<Finding> {
        Vec::new()
    }
}
